import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { DEFAULT_PKEY, PORT_NUMBER } from '../model/attributes.js';
import { Gid } from '../model/gid.js';
import { hex } from '../model/text.js';
import { guidOf, type Port } from '../nic/port.js';
import type { NetworkInterface } from '../os/interfaces.js';
import type { Device } from './devices.js';
import { firmwareOf } from './uverbs/device-commands.js';
import type { Family } from './uverbs/family.js';

export const CM_DEVICE = 'rdma_cm';

/** The device nodes are links to /dev/null, so that `stat` finds a character device with the number given here. */
const NULL_DEVICE_NUMBER = '1:3';

/** In a domain that no real machine has. */
const pciAddressOf = (index: number): string => `7677:${index.toString(16).padStart(2, '0')}:00.0`;

function portFiles(family: Family, port: Port, device: NetworkInterface): Record<string, string> {
  const files: Record<string, string> = {
    state: '4: ACTIVE',
    phys_state: '5: LinkUp',
    link_layer: 'Ethernet',
    rate: '40 Gb/sec (4X QDR)',
    lid: '0x0',
    lid_mask_count: '0',
    sm_lid: '0x0',
    sm_sl: '0',
    cap_mask: '0x04010000',
    'pkeys/0': `0x${DEFAULT_PKEY.toString(16)}`,
  };
  for (const [index, gid] of port.gidTable(family.addressIndexes).entries()) {
    files[`gids/${index}`] = (gid ?? Gid.ZERO).toFullString();
    if (!gid) continue;
    files[`gid_attrs/types/${index}`] = 'RoCE v2';
    files[`gid_attrs/ndevs/${index}`] = device.name;
  }
  return files;
}

function writeFiles(folder: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), `${text}\n`, { mode: 0o444 });
  }
}

function link(path: string, target: string): void {
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(relative(dirname(path), target), path);
}

/** Makes the device's folder a child of a PCI function's, and its name in the class a link to that. */
function addPciFunction(
  sys: string,
  { index, name: deviceName }: Device,
  { vendor, device, driver }: NonNullable<Family['pci']>,
): void {
  const card = join(sys, 'devices', pciAddressOf(index));
  const folder = join(card, 'infiniband', deviceName);
  const [v, d] = [vendor, device].map((id) => id.toString(16).toUpperCase().padStart(8, '0'));
  writeFiles(card, {
    vendor: hex(vendor),
    device: hex(device),
    subsystem_vendor: hex(vendor),
    subsystem_device: hex(device),
    class: '0x020000',
    numa_node: '-1',
    // Seven base address registers, none of which can be mapped.
    resource: Array(7).fill('0x0 0x0 0x0').join('\n'),
    modalias: `pci:v${v}d${d}sv${v}sd${d}bc02sc00i00`,
    uevent: `DRIVER=${driver}\nPCI_SLOT_NAME=${pciAddressOf(index)}`,
  });
  link(join(card, 'driver'), join(sys, 'drivers', driver));
  link(join(folder, 'device'), card);
  link(join(sys, 'class/infiniband', deviceName), folder);
}

function addDevice(root: string, added: Device): void {
  const { node, name: deviceName, family, host } = added;
  const { providerAbi, pci, sysfs } = family;
  const { device } = host;
  const { port } = host.nic;
  const classes = join(root, 'sys/class');
  const guid = new Gid(guidOf(port.address)).toFullString().slice(0, 19);
  if (pci) addPciFunction(join(root, 'sys'), added, pci);
  writeFiles(classes, {
    [`infiniband_verbs/${node}/ibdev`]: deviceName,
    [`infiniband_verbs/${node}/dev`]: NULL_DEVICE_NUMBER,
    [`infiniband_verbs/${node}/abi_version`]: String(providerAbi),
  });
  writeFiles(join(classes, 'infiniband', deviceName), {
    node_type: '1: CA',
    node_guid: guid,
    sys_image_guid: guid,
    node_desc: 'verbwire',
    fw_ver: firmwareOf(family),
    parent: device.name,
    [`device/net/${device.name}/ifindex`]: String(device.index),
    [`device/net/${device.name}/dev_port`]: '0',
    ...sysfs,
  });
  writeFiles(join(classes, 'infiniband', deviceName, 'ports', String(PORT_NUMBER)), portFiles(family, port, device));
}

/** Writes what the kernel would show of the devices into a folder, which the shim lays over /sys and /dev. */
export function createDeviceTree(root: string, devices: readonly Device[]): void {
  for (const device of devices) addDevice(root, device);
  writeFiles(join(root, 'sys/class'), {
    'infiniband_verbs/abi_version': '6',
    [`misc/${CM_DEVICE}/abi_version`]: '4',
    [`misc/${CM_DEVICE}/dev`]: NULL_DEVICE_NUMBER,
    // Where the shim finds this file, it has the daemon answer RDMA netlink.
    ...(devices[0].family.driverId !== undefined && { infiniband_netlink: '' }),
  });
  mkdirSync(join(root, 'dev/infiniband'), { recursive: true });
  for (const name of [...devices.map(({ node }) => node), CM_DEVICE])
    symlinkSync('/dev/null', join(root, 'dev/infiniband', name));
}
