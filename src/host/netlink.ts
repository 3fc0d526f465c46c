/** As much of RDMA netlink as libibverbs needs to find a device, and to pick its provider by the driver's number. */
import { constants } from 'node:os';
import { invalid } from '../model/errors.js';
import { guidOf } from '../nic/port.js';
import { alignUp, type Field, Struct, u8, u16, u32, u64 } from '../os/struct.js';
import type { Device } from './devices.js';

export const NETLINK_HEADER = new Struct('nlmsghdr', {
  nlmsg_len: u32,
  nlmsg_type: u16,
  nlmsg_flags: u16,
  nlmsg_seq: u32,
  nlmsg_pid: u32,
});

export const NETLINK_ATTRIBUTE = new Struct('nlattr', { nla_len: u16, nla_type: u16 });

const enum Type {
  Error = 2,
  Done = 3,
  GetDevices = 0x1401,
  GetCharacterDevice = 0x140f,
}

const enum Attribute {
  DeviceIndex = 1,
  DeviceName = 2,
  Ports = 3,
  NodeGuid = 6,
  NodeType = 14,
  FileType = 69,
  FileName = 70,
  FileAbi = 71,
  FileNumber = 72,
  DriverId = 73,
}

const PART_OF_SERIES = 2;
const CHANNEL_ADAPTER = 1;
/** That of /dev/null, as the shim reports for every device. */
const FILE_NUMBER = 0x103;

function attribute(type: Attribute, value: Uint8Array): Buffer {
  const nla_len = NETLINK_ATTRIBUTE.size + value.length;
  return Buffer.concat([NETLINK_ATTRIBUTE.encode({ nla_len, nla_type: type }), value], alignUp(nla_len, 4));
}

function encode(field: Field<unknown, number>, value: number): Buffer {
  const bytes = Buffer.alloc(field.size);
  field.write(bytes, 0, value);
  return bytes;
}

const text = (value: string): Buffer => Buffer.from(`${value}\0`);

const describeDevice = ({ index, name, host }: Device): Buffer[] => [
  attribute(Attribute.DeviceIndex, encode(u32, index)),
  attribute(Attribute.DeviceName, text(name)),
  attribute(Attribute.Ports, encode(u32, 1)),
  attribute(Attribute.NodeGuid, Uint8Array.from(guidOf(host.nic.port.address)).reverse()),
  attribute(Attribute.NodeType, encode(u8, CHANNEL_ADAPTER)),
];

const describeFile = ({ node, family: { providerAbi, driverId = 0 } }: Device): Buffer[] => [
  attribute(Attribute.FileName, text(node)),
  attribute(Attribute.FileAbi, encode(u64, providerAbi)),
  attribute(Attribute.FileNumber, encode(u64, FILE_NUMBER)),
  attribute(Attribute.DriverId, encode(u32, driverId)),
];

export function answerNetlink(request: Buffer, devices: readonly Device[]): Buffer {
  if (request.length < NETLINK_HEADER.size) throw invalid('the netlink message has no header');
  const { nlmsg_type: type, nlmsg_seq, nlmsg_pid } = NETLINK_HEADER.read(request);
  const message = (nlmsg_type: Type, parts: Buffer[], nlmsg_flags = 0): Buffer => {
    const body = Buffer.concat(parts);
    const nlmsg_len = NETLINK_HEADER.size + body.length;
    return Buffer.concat([NETLINK_HEADER.encode({ nlmsg_len, nlmsg_type, nlmsg_flags, nlmsg_seq, nlmsg_pid }), body]);
  };
  if (type === Type.GetDevices) {
    return Buffer.concat([
      ...devices.map((device) => message(type, describeDevice(device), PART_OF_SERIES)),
      message(Type.Done, [encode(u32, 0)], PART_OF_SERIES),
    ]);
  }
  const named = devices.find(({ index }) => request.includes(attribute(Attribute.DeviceIndex, encode(u32, index))));
  if (type === Type.GetCharacterDevice && named && request.includes(attribute(Attribute.FileType, text('uverbs')))) {
    return message(type, describeFile(named));
  }
  return message(Type.Error, [encode(u32, -constants.errno.EOPNOTSUPP), request.subarray(0, NETLINK_HEADER.size)]);
}
