/** Wireshark's format: sections of blocks. Each section has its own byte order and its own interfaces. */
import { type CapturedPacket, CaptureError, type CaptureInterface, type Direction, type Format } from './packet.js';

export const enum BlockType {
  Section = 0x0a0d0d0a,
  Interface = 1,
  ObsoletePacket = 2,
  SimplePacket = 3,
  EnhancedPacket = 6,
}

export const enum Option {
  End = 0,
  Comment = 1,
  PacketFlags = 2,
  InterfaceName = 2,
  TimeResolution = 9,
  FcsLength = 13,
  TimeOffset = 14,
}

export const BYTE_ORDER_MAGIC = 0x1a2b3c4d;

/** Indexed by the two lowest bits of a packet's flags. */
const DIRECTIONS: readonly (Direction | undefined)[] = [undefined, 'in', 'out', undefined];

/** Where each block's fixed fields end. The block's size follows its body once more. */
const FIXED_BYTES = new Map([
  [BlockType.Section, 24],
  [BlockType.Interface, 16],
  [BlockType.ObsoletePacket, 28],
  [BlockType.SimplePacket, 12],
  [BlockType.EnhancedPacket, 28],
]);
const TRAILER_BYTES = 4;
const MAX_INTERFACES = 65_536;
const MAX_NAME_BYTES = 256;

const padded = (length: number): number => length + (-length & 3);

class Interface implements CaptureInterface {
  name: string | undefined = undefined;
  ticksPerSecond = 1_000_000n;
  offsetSeconds = 0;
  fcsBytes = 0;

  constructor(
    readonly index: number,
    readonly linkType: number,
    readonly snapLength: number,
  ) {}
}

export class Pcapng implements Format {
  readonly headBytes = 12;
  private isLittle = true;
  private interfaces: Interface[] = [];
  private interfacesSeen = 0;

  static recognise(view: DataView, at: number): Pcapng | undefined {
    return view.getUint32(at) === BlockType.Section ? new Pcapng() : undefined;
  }

  measure(view: DataView, at: number): number {
    const type = view.getUint32(at, this.isLittle);
    if (type === BlockType.Section) {
      this.isLittle = view.getUint32(at + 8, true) === BYTE_ORDER_MAGIC;
      if (view.getUint32(at + 8, this.isLittle) !== BYTE_ORDER_MAGIC) {
        throw new CaptureError('a section does not state its byte order');
      }
    }
    const size = view.getUint32(at + 4, this.isLittle);
    const fixed = FIXED_BYTES.get(type);
    if (size % 4 !== 0 || size < (fixed ?? 8) + TRAILER_BYTES) {
      throw new CaptureError(`a block of type ${type} cannot have ${size} bytes`);
    }
    return fixed === undefined ? -size : size;
  }

  read(packet: CapturedPacket, at: number, size: number): boolean {
    const { view } = packet;
    const end = at + size - TRAILER_BYTES;
    if (view.getUint32(end, this.isLittle) !== size) throw new CaptureError("a block's two sizes differ");
    const type = view.getUint32(at, this.isLittle);
    if (type === BlockType.Section) this.readSection(view, at);
    else if (type === BlockType.Interface) this.readInterface(packet, at, end);
    else if (type === BlockType.SimplePacket) this.readSimplePacket(packet, at, end);
    else this.readPacket(packet, at, end, type === BlockType.ObsoletePacket);
    return type !== BlockType.Section && type !== BlockType.Interface;
  }

  private readSection(view: DataView, at: number): void {
    const major = view.getUint16(at + 12, this.isLittle);
    if (major !== 1) throw new CaptureError(`it is version ${major} of pcapng, and only version 1 is known`);
    this.interfaces = [];
  }

  private readInterface({ view, bytes }: CapturedPacket, start: number, end: number): void {
    if (this.interfaces.length === MAX_INTERFACES) {
      throw new CaptureError(`a section has more than ${MAX_INTERFACES} interfaces`);
    }
    const { isLittle } = this;
    const linkType = view.getUint16(start + 8, isLittle);
    const added = new Interface(this.interfacesSeen++, linkType, view.getUint32(start + 12, isLittle));
    this.interfaces.push(added);
    this.forEachOption(view, start + 16, end, (code, at, length) => {
      if (code === Option.InterfaceName) {
        added.name = text(bytes, at, Math.min(length, MAX_NAME_BYTES));
      } else if (code === Option.TimeResolution && length === 1) {
        added.ticksPerSecond = (bytes[at] & 0x80 ? 2n : 10n) ** BigInt(bytes[at] & 0x7f);
      } else if (code === Option.TimeOffset && length === 8) {
        added.offsetSeconds = Number(view.getBigInt64(at, isLittle));
      } else if (code === Option.FcsLength && length === 1) {
        // The specification says bits, and its own example gives bytes.
        added.fcsBytes = bytes[at] < 8 ? bytes[at] : bytes[at] >> 3;
      }
    });
  }

  /** It has no time, and so keeps that of the packet before it. */
  private readSimplePacket(packet: CapturedPacket, at: number, end: number): void {
    const source = this.begin(packet, 0, at + 12);
    const original = packet.view.getUint32(at + 8, this.isLittle);
    const captured = Math.min(original, end - packet.offset, source.snapLength || original);
    packet.setLengths(captured, original, source.fcsBytes);
  }

  private readPacket(packet: CapturedPacket, start: number, end: number, isObsolete: boolean): void {
    const { view, bytes } = packet;
    const { isLittle } = this;
    const id = isObsolete ? view.getUint16(start + 8, isLittle) : view.getUint32(start + 8, isLittle);
    const source = this.begin(packet, id, start + 28);
    const captured = view.getUint32(start + 20, isLittle);
    if (captured > end - packet.offset) throw new CaptureError(`a packet of ${captured} bytes overruns its block`);

    const ticks = (BigInt(view.getUint32(start + 12, isLittle)) << 32n) | BigInt(view.getUint32(start + 16, isLittle));
    packet.seconds = Number(ticks / source.ticksPerSecond) + source.offsetSeconds;
    packet.nanoseconds = Number(((ticks % source.ticksPerSecond) * 1_000_000_000n) / source.ticksPerSecond);

    let { fcsBytes } = source;
    this.forEachOption(view, packet.offset + padded(captured), end, (code, at, length) => {
      if (code === Option.Comment) {
        packet.comment = (packet.comment === undefined ? '' : `${packet.comment}\n`) + text(bytes, at, length);
      } else if (code === Option.PacketFlags && length === 4) {
        const flags = view.getUint32(at, isLittle);
        packet.direction = DIRECTIONS[flags & 3];
        fcsBytes = (flags >>> 5) & 15 || fcsBytes;
      }
    });
    packet.setLengths(captured, view.getUint32(start + 24, isLittle), fcsBytes);
  }

  private begin(packet: CapturedPacket, id: number, offset: number): Interface {
    const source = this.interfaces[id];
    if (!source) throw new CaptureError(`a packet names interface ${id}, which its section has not described`);
    packet.interface = source;
    packet.offset = offset;
    packet.direction = undefined;
    packet.comment = undefined;
    return source;
  }

  private forEachOption(
    view: DataView,
    start: number,
    end: number,
    visit: (code: Option, at: number, length: number) => void,
  ): void {
    for (let at = start; at < end; ) {
      const code = view.getUint16(at, this.isLittle);
      const length = view.getUint16(at + 2, this.isLittle);
      if (code === Option.End) return;
      if (at + 4 + length > end) throw new CaptureError('an option overruns its block');
      visit(code, at + 4, length);
      at += 4 + padded(length);
    }
  }
}

/** Some writers count a closing zero. */
function text(bytes: Buffer, at: number, length: number): string {
  return bytes.toString('utf8', at, length > 0 && bytes[at + length - 1] === 0 ? at + length - 1 : at + length);
}
