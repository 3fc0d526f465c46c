/** The blocks of a little-endian pcapng file with one Ethernet interface. */
import { LinkType } from './link-layer.js';
import type { Direction } from './packet.js';
import { BlockType, BYTE_ORDER_MAGIC, Option } from './pcapng.js';

const NANOSECONDS = 9;
const DIRECTION_FLAGS = { in: 1, out: 2 };

const words = (...values: number[]): Uint8Array => new Uint8Array(Uint32Array.from(values).buffer);
const padded = (bytes: Uint8Array): Uint8Array[] => [bytes, new Uint8Array(-bytes.length & 3)];
const option = (code: Option, value: Uint8Array): Uint8Array[] => [
  words(code | (value.length << 16)),
  ...padded(value),
];

function block(type: BlockType, ...body: Uint8Array[]): Buffer {
  const size = body.reduce((sum, part) => sum + part.length, 16);
  return Buffer.concat([words(type, size), ...body, words(Option.End, size)]);
}

export function fileHeader(interfaceName: string): Buffer {
  const [version, unknownLength, noSnapLength] = [1, -1, 0];
  return Buffer.concat([
    block(BlockType.Section, words(BYTE_ORDER_MAGIC, version, unknownLength, unknownLength)),
    block(
      BlockType.Interface,
      words(LinkType.Ethernet, noSnapLength),
      ...option(Option.InterfaceName, Buffer.from(interfaceName)),
      ...option(Option.TimeResolution, Uint8Array.of(NANOSECONDS)),
    ),
  ]);
}

export function packetBlock(
  nanoseconds: bigint,
  frame: Uint8Array,
  direction: Direction,
  comments: readonly string[],
): Buffer {
  return block(
    BlockType.EnhancedPacket,
    words(0, Number(nanoseconds >> 32n), Number(nanoseconds & 0xffffffffn), frame.length, frame.length),
    ...padded(frame),
    ...option(Option.PacketFlags, words(DIRECTION_FLAGS[direction])),
    ...comments.flatMap((comment) => option(Option.Comment, Buffer.from(comment))),
  );
}
