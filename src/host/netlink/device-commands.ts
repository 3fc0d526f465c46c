/** `rdma dev`, `rdma link` and `rdma system`, and what the libraries ask in order to find devices. */

import { PORT_NUMBER } from '../../model/attributes.js';
import { invalid, quote, VerbsError } from '../../model/errors.js';
import { guidOf } from '../../nic/port.js';
import { encodeAttribute } from '../../os/netlink-attributes.js';
import type { RunDevice } from '../devices.js';
import { CM_ABI, CM_DEVICE, NODE_NUMBER } from '../devices.js';
import { describePort, firmwareOf, nodeTypeOf } from '../uverbs/device-commands.js';
import { Attr, Type } from './abi.js';
import { byte, long, text, word } from './attributes.js';
import { type Handler, identify, type Request } from './request.js';

function describeDevice(device: RunDevice): Buffer[] {
  const { family, host } = device;
  const guid = Uint8Array.from(guidOf(host.nic.port.address)).reverse();
  return [
    ...identify(device),
    word(Attr.Port, PORT_NUMBER),
    long(Attr.Capabilities, family.capabilities),
    text(Attr.Firmware, firmwareOf(family)),
    encodeAttribute(Attr.NodeGuid, guid),
    encodeAttribute(Attr.SystemImageGuid, guid),
    byte(Attr.NodeType, nodeTypeOf(family)[0]),
    byte(Attr.AdaptiveModeration, 0),
    ...(family.ownFabric ? [] : [text(Attr.Protocol, 'roce')]),
  ];
}

function describeLink(device: RunDevice): Buffer[] {
  const { run, host, family } = device;
  const { state, phys_state } = describePort({ nic: host.nic, run, family });
  return [
    ...identify(device),
    word(Attr.Port, PORT_NUMBER),
    byte(Attr.PortState, state),
    byte(Attr.PhysicalState, phys_state),
    ...(family.ownFabric
      ? []
      : [word(Attr.InterfaceIndex, host.device.index), text(Attr.InterfaceName, host.device.name)]),
  ];
}

const describeNode = (name: string, abi: number): Buffer[] => [
  long(Attr.FileNumber, NODE_NUMBER),
  long(Attr.FileAbi, abi),
  text(Attr.FileName, name),
];

function describeFile(request: Request): Buffer[] {
  const type = request.text(Attr.FileType);
  const device = request.has(Attr.DeviceIndex) || request.has(Attr.Port) ? request.deviceOrPort() : undefined;
  if (!device && type === CM_DEVICE) return describeNode(CM_DEVICE, CM_ABI);
  if (!device || type !== 'uverbs') throw new VerbsError('ENOENT', `there is no device file of type ${quote(type)}`);
  if (request.has(Attr.Port)) throw invalid('a uverbs file belongs to no single port');
  const { node, family } = device;
  return [word(Attr.DriverId, family.driverId), ...describeNode(node, family.providerAbi)];
}

export const DEVICE_COMMANDS: Record<number, Handler> = {
  [Type.GetDevice]: {
    get: (request) => [describeDevice(request.device())],
    dump: ({ caller }) => caller.devices.map(describeDevice),
  },
  [Type.GetPort]: {
    get: (request) => [describeLink(request.deviceOfPort())],
    dump: (request) => [describeLink(request.device())],
  },
  [Type.GetFile]: { get: (request) => [describeFile(request)] },
  // No page is pinned, so a parent's regions follow it through a fork.
  [Type.GetSystem]: {
    get: () => [[byte(Attr.SharesNamespaces, 1), byte(Attr.PrivilegedQkey, 0), byte(Attr.CopiesOnFork, 1)]],
  },
};
