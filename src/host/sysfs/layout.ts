/** What a kernel would show of some devices in /sys and /dev. */
import { existsSync } from 'node:fs';
import { PORT_NUMBER } from '../../model/attributes.js';
import { Gid } from '../../model/gid.js';
import { guidOf } from '../../nic/port.js';
import { CM_ABI, CM_DEVICE, type Device, NODE_NUMBER, type RunDevice } from '../devices.js';
import { firmwareOf, nodeTypeOf } from '../uverbs/device-commands.js';
import { Entries, type Files } from './file-tree.js';
import { addPciFunction, pciFolderOf } from './pci.js';
import { addLivePortFiles, addPort } from './port.js';

const VIRTUAL = '/sys/devices/virtual';

const folderOf = ({ family, index, name }: Device): string =>
  `${family.pci ? pciFolderOf(index) : VIRTUAL}/infiniband/${name}`;

const portFolderOf = (device: Device): string => `${folderOf(device)}/ports/${PORT_NUMBER}`;

const nodeFiles = (node: string): Files => ({
  dev: `0:${NODE_NUMBER}`,
  uevent: `MAJOR=0\nMINOR=${NODE_NUMBER}\nDEVNAME=infiniband/${node}`,
});

/** `folder` ends in the class and the member's name. */
function addToClass(entries: Entries, folder: string, files: Files, parent?: string): void {
  const [kind, name] = folder.split('/').slice(-2);
  entries.files(folder, files);
  entries.link(`${folder}/subsystem`, `/sys/class/${kind}`);
  if (parent) entries.link(`${folder}/device`, parent);
  entries.link(`/sys/class/${kind}/${name}`, folder);
}

/** The hardware below a device. One that has none gets a platform device, since scripts look there for its interface. */
function addParent(entries: Entries, { family, index, host }: Device): string {
  const { pci, driver } = family;
  const bus = `/sys/bus/${pci ? 'pci' : 'platform'}`;
  for (const shared of [
    `${bus}/devices`,
    `${bus}/drivers/${driver}`,
    pci ? '/sys/class/pci_bus' : '/sys/devices/platform',
  ])
    entries.sharedFolder(shared);
  const folder = pci ? pciFolderOf(index) : `/sys/devices/platform/${driver}.${index}`;
  const name = folder.slice(folder.lastIndexOf('/') + 1);
  if (pci) addPciFunction(entries, index, pci, driver);
  else entries.files(folder, { uevent: `DRIVER=${driver}` });
  entries.link(`${folder}/subsystem`, bus);
  entries.link(`${folder}/driver`, `${bus}/drivers/${driver}`);
  entries.link(`${bus}/devices/${name}`, folder);
  entries.link(`${bus}/drivers/${driver}/${name}`, folder);
  if (family.ownFabric) return folder;
  entries.files(`${folder}/net/${host.device.name}`, { ifindex: host.device.index, dev_port: 0, dev_id: '0x0' });
  return folder;
}

/** Scripts go from an interface to its card. One that has hardware of its own keeps that. */
function linkInterface(entries: Entries, { family, index, host, hostName }: RunDevice): void {
  const folder = `${VIRTUAL}/net/${host.device.name}`;
  // A cluster's hosts have veths, in a sysfs that is not the daemon's.
  const isVirtual = hostName !== undefined || existsSync(folder);
  if (!family.pci || family.ownFabric || !isVirtual || entries.byPath.has(folder)) return;
  for (const shared of ['/sys/class/net', folder]) entries.sharedFolder(shared);
  entries.link(`${folder}/device`, pciFolderOf(index));
}

function addDevice(entries: Entries, device: RunDevice): void {
  const { name, node, family, host } = device;
  const parent = addParent(entries, device);
  const guid = new Gid(guidOf(host.nic.port.address)).toFullString().slice(0, 19);
  const files = {
    node_type: nodeTypeOf(family).join(': '),
    node_guid: guid,
    sys_image_guid: guid,
    node_desc: 'verbwire',
    fw_ver: firmwareOf(family),
    ...(!family.ownFabric && { parent: host.device.name }),
    uevent: `NAME=${name}`,
    ...family.sysfs,
  };
  addToClass(entries, folderOf(device), files, parent);
  addPort(entries, portFolderOf(device), device);
  linkInterface(entries, device);
  const verbsFiles = { ...nodeFiles(node), ibdev: name, abi_version: family.providerAbi };
  addToClass(entries, `${family.pci ? parent : VIRTUAL}/infiniband_verbs/${node}`, verbsFiles, parent);
  entries.deviceNode(`/dev/infiniband/${node}`);
}

export function describeHost(devices: readonly RunDevice[]): Entries {
  const entries = new Entries();
  for (const shared of ['/dev', '/sys/class/misc', `${VIRTUAL}/misc`]) entries.sharedFolder(shared);
  entries.folder('/sys/class/infiniband');
  entries.files('/sys/class/infiniband_verbs', { abi_version: 6 });
  addToClass(entries, `${VIRTUAL}/misc/${CM_DEVICE}`, { ...nodeFiles(CM_DEVICE), abi_version: CM_ABI });
  entries.deviceNode(`/dev/infiniband/${CM_DEVICE}`);
  for (const device of devices) addDevice(entries, device);
  return entries;
}

export function describeLiveFiles(devices: readonly RunDevice[]): Entries {
  const entries = new Entries();
  for (const device of devices) addLivePortFiles(entries, portFolderOf(device), device);
  return entries;
}
