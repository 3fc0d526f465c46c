/** The classic format of tcpdump: one file header, then a header before each packet. */
import { type CapturedPacket, CaptureError, type CaptureInterface, type Format } from './packet.js';

const FILE_HEADER_BYTES = 24;
const HAS_FCS = 0x0400_0000;

const VARIANTS = new Map([
  [0xa1b2c3d4, { tickNs: 1000, headBytes: 16 }],
  [0xa1b23c4d, { tickNs: 1, headBytes: 16 }],
  // From the patched tcpdump of old Red Hat and SuSE, which some routers still have.
  [0xa1b2cd34, { tickNs: 1000, headBytes: 24 }],
]);

export class Pcap implements Format {
  private interface: CaptureInterface | undefined = undefined;
  private fcsBytes = 0;

  private constructor(
    private readonly isLittle: boolean,
    private readonly tickNs: number,
    readonly headBytes: number,
  ) {}

  static recognise(view: DataView, at: number): Pcap | undefined {
    for (const isLittle of [true, false]) {
      const variant = VARIANTS.get(view.getUint32(at, isLittle));
      if (variant) return new Pcap(isLittle, variant.tickNs, variant.headBytes);
    }
    return undefined;
  }

  measure(view: DataView, at: number): number {
    return this.interface ? this.headBytes + view.getUint32(at + 8, this.isLittle) : FILE_HEADER_BYTES;
  }

  read(packet: CapturedPacket, at: number, size: number): boolean {
    const { view } = packet;
    if (!this.interface) {
      this.readFileHeader(view, at);
      return false;
    }
    const fraction = view.getUint32(at + 4, this.isLittle) * this.tickNs;
    packet.seconds = view.getUint32(at, this.isLittle) + Math.floor(fraction / 1e9);
    packet.nanoseconds = fraction % 1e9;
    packet.interface = this.interface;
    packet.offset = at + this.headBytes;
    packet.setLengths(size - this.headBytes, view.getUint32(at + 12, this.isLittle), this.fcsBytes);
    return true;
  }

  private readFileHeader(view: DataView, at: number): void {
    const major = view.getUint16(at + 4, this.isLittle);
    if (major !== 2) throw new CaptureError(`it is version ${major} of pcap, and only version 2 is known`);
    const link = view.getUint32(at + 20, this.isLittle);
    this.interface = { index: 0, name: undefined, linkType: link & 0xffff };
    if (link & HAS_FCS) this.fcsBytes = 2 * (link >>> 28);
  }
}
