/** A card's PCI function, as Linux shows it. */
import { processorCount } from '../../os/load.js';
import type { Entries } from './file-tree.js';

export interface PciFunction {
  readonly vendor: number;
  readonly device: number;
  /** By default the same two. */
  readonly subsystem?: { readonly vendor: number; readonly device: number };
  /** Of PCI Express. A virtual machine's function has none to show. */
  readonly link?: { readonly generation: number; readonly lanes: number };
}

/** No real machine has this domain. */
const DOMAIN = '7677';
const ETHERNET_CONTROLLER = 0x020000;
/** By generation. */
const GIGATRANSFERS = [0, 2.5, 5, 8, 16, 32, 64];

const digits = (value: number, count: number): string => value.toString(16).padStart(count, '0');
const upper = (value: number, count: number): string => digits(value, count).toUpperCase();

/** Each device has a bus of its own. */
const busOf = (index: number): string => `${DOMAIN}:${digits(index, 2)}`;
export const pciAddressOf = (index: number): string => `${busOf(index)}:00.0`;
export const pciFolderOf = (index: number): string => `/sys/devices/pci${busOf(index)}/${pciAddressOf(index)}`;

const REGION_BYTES = 32 << 20;
/** The low bits of a base address register, and the kernel's flags for such a region. */
const [PREFETCHABLE_64_BITS, REGION_FLAGS] = [0xc, 0x14220c];

/** It cannot be mapped, but ibdev2netdev tells cards apart by it. */
const regionOf = (index: number): number => 0x7677_0000_0000 + index * REGION_BYTES;

/** A row for each of six base address registers, and for a ROM. */
function resourceTable(index: number): string {
  const rows = [[regionOf(index), regionOf(index + 1) - 1, REGION_FLAGS], ...Array<number[]>(6).fill([0, 0, 0])];
  return rows.map((row) => row.map((value) => `0x${digits(value, 16)}`).join(' ')).join('\n');
}

const enum Config {
  Vendor = 0x00,
  Device = 0x02,
  Command = 0x04,
  Status = 0x06,
  Class = 0x09,
  FirstRegion = 0x10,
  SubsystemVendor = 0x2c,
  SubsystemDevice = 0x2e,
  Capabilities = 0x34,
  Express = 0x60,
  LinkCapabilities = 0x6c,
  LinkStatus = 0x72,
  End = 0x100,
}

const MEMORY_AND_BUS_MASTER = 0x6;
const HAS_CAPABILITIES = 0x10;
/** The last capability in the list: that of PCI Express, in version 2, for an endpoint. */
const EXPRESS_ENDPOINT = 0x0002_0010;

function configSpace(index: number, { vendor, device, subsystem = { vendor, device }, link }: PciFunction): Buffer {
  const space = Buffer.alloc(Config.End);
  space.writeUInt16LE(vendor, Config.Vendor);
  space.writeUInt16LE(device, Config.Device);
  space.writeUInt16LE(MEMORY_AND_BUS_MASTER, Config.Command);
  space.writeUIntLE(ETHERNET_CONTROLLER, Config.Class, 3);
  space.writeBigUInt64LE(BigInt(regionOf(index) + PREFETCHABLE_64_BITS), Config.FirstRegion);
  space.writeUInt16LE(subsystem.vendor, Config.SubsystemVendor);
  space.writeUInt16LE(subsystem.device, Config.SubsystemDevice);
  if (!link) return space;
  space.writeUInt16LE(HAS_CAPABILITIES, Config.Status);
  space.writeUInt8(Config.Express, Config.Capabilities);
  space.writeUInt32LE(EXPRESS_ENDPOINT, Config.Express);
  for (const at of [Config.LinkCapabilities, Config.LinkStatus])
    space.writeUInt16LE((link.lanes << 4) | link.generation, at);
  return space;
}

/** The card is as near to one processor as to any other. */
function nearProcessors(): { list: string; mask: string } {
  const count = processorCount();
  const mask = ((1n << BigInt(count)) - 1n).toString(16).replace(/\B(?=(.{8})+$)/g, ',');
  return { list: count > 1 ? `0-${count - 1}` : '0', mask };
}

export function addPciFunction(entries: Entries, index: number, pci: PciFunction, driver: string): void {
  const { vendor, device, subsystem = pci, link } = pci;
  const [bus, address, folder] = [busOf(index), pciAddressOf(index), pciFolderOf(index)];
  const busFolder = `/sys/devices/pci${bus}/pci_bus/${bus}`;
  const { list, mask } = nearProcessors();
  const [v, d, sv, sd] = [vendor, device, subsystem.vendor, subsystem.device].map((id) => upper(id, 8));
  const modalias = `pci:v${v}d${d}sv${sv}sd${sd}bc02sc00i00`;
  entries.files(folder, {
    vendor: `0x${digits(vendor, 4)}`,
    device: `0x${digits(device, 4)}`,
    subsystem_vendor: `0x${digits(subsystem.vendor, 4)}`,
    subsystem_device: `0x${digits(subsystem.device, 4)}`,
    class: `0x${digits(ETHERNET_CONTROLLER, 6)}`,
    revision: '0x00',
    config: configSpace(index, pci),
    enable: 1,
    irq: 0,
    numa_node: -1,
    local_cpulist: list,
    local_cpus: mask,
    resource: resourceTable(index),
    modalias,
    uevent: [
      `DRIVER=${driver}`,
      `PCI_CLASS=${upper(ETHERNET_CONTROLLER, 4)}`,
      `PCI_ID=${upper(vendor, 4)}:${upper(device, 4)}`,
      `PCI_SUBSYS_ID=${upper(subsystem.vendor, 4)}:${upper(subsystem.device, 4)}`,
      `PCI_SLOT_NAME=${address}`,
      `MODALIAS=${modalias}`,
    ].join('\n'),
  });
  if (link) {
    const speed = `${GIGATRANSFERS[link.generation].toFixed(1)} GT/s PCIe`;
    for (const which of ['current', 'max'])
      entries.files(folder, { [`${which}_link_speed`]: speed, [`${which}_link_width`]: link.lanes });
  }
  // NCCL finds a function from its address by way of this class.
  entries.files(busFolder, { cpulistaffinity: list, cpuaffinity: mask });
  entries.link(`/sys/class/pci_bus/${bus}`, busFolder);
  // Scripts give DPDK the tree's own /sys/devices as its list of functions.
  entries.link(`/sys/devices/${address}`, folder);
}
