import { ErfRecords } from './erf.js';
import { LinkType } from './link-layer.js';
import { CapturedPacket, CaptureError, type Format, MAX_RECORD_BYTES } from './packet.js';
import { Pcap } from './pcap.js';
import { Pcapng } from './pcapng.js';

const MAGIC_BYTES = 4;

const COMPRESSORS = [
  { magic: '1f8b', tool: 'gzip' },
  { magic: '28b52ffd', tool: 'zstd' },
  { magic: '04224d18', tool: 'lz4' },
  { magic: 'fd377a58', tool: 'xz' },
];

/**
 * Reads pcap and pcapng from chunks of any size. It holds one chunk and one record, however long the file is.
 *
 *     for await (const chunk of stream) {
 *       reader.push(chunk);
 *       for (let packet = reader.next(); packet; packet = reader.next()) use(packet);
 *     }
 *     const { isTruncated } = reader.end();
 */
export class CaptureReader {
  private readonly packet = new CapturedPacket();
  private readonly erf = new ErfRecords();
  private format: Format | undefined = undefined;
  /** The unread bytes of the packet's buffer. */
  private start = 0;
  private stop = 0;
  /** Where `start` is in the file. */
  private position = 0;
  private toSkip = 0;

  constructor() {
    this.useBuffer(65_536);
  }

  /** Copies the chunk. The last packet's bytes are then no longer valid. */
  push(chunk: Uint8Array): void {
    const { bytes } = this.packet;
    if (this.stop + chunk.length > bytes.length) {
      const needed = this.stop - this.start + chunk.length;
      if (2 * needed > bytes.length) this.useBuffer(2 * needed);
      this.stop = bytes.copy(this.packet.bytes, 0, this.start, this.stop);
      this.start = 0;
    }
    this.packet.bytes.set(chunk, this.stop);
    this.stop += chunk.length;
  }

  /** The next packet, valid until the next call, or nothing if more bytes are needed. Throws a `CaptureError`. */
  next(): CapturedPacket | undefined {
    this.format ??= this.recognise();
    try {
      return this.format && this.readRecords(this.format);
    } catch (error) {
      if (!(error instanceof CaptureError) || this.position === 0) throw error;
      throw new CaptureError(
        `it is damaged at byte ${this.position}, after ${this.packet.number} packets: ${error.message}`,
      );
    }
  }

  /** Call this when the file has ended and `next` has nothing. A file that stops within a record is not an error. */
  end(): { packets: number; isTruncated: boolean } {
    if (this.position === 0) {
      throw new CaptureError(this.stop === 0 ? 'it is empty' : 'it is too short to be a pcap or pcapng capture');
    }
    return { packets: this.packet.number, isTruncated: this.start < this.stop || this.toSkip > 0 };
  }

  private readRecords(format: Format): CapturedPacket | undefined {
    const { packet } = this;
    for (;;) {
      this.toSkip -= this.consume(Math.min(this.toSkip, this.stop - this.start));
      if (this.stop - this.start < format.headBytes) return undefined;
      const size = format.measure(packet.view, this.start);
      if (size < 0) {
        this.toSkip = -size;
        continue;
      }
      if (size > MAX_RECORD_BYTES) {
        throw new CaptureError(`a record claims ${size} bytes, and the limit is ${MAX_RECORD_BYTES}`);
      }
      if (this.stop - this.start < size) return undefined;
      const isPacket = format.read(packet, this.start, size);
      this.consume(size);
      if (isPacket) {
        packet.number++;
        if (packet.interface.linkType === LinkType.Erf) this.erf.unwrap(packet);
        return packet;
      }
    }
  }

  private consume(count: number): number {
    this.start += count;
    this.position += count;
    return count;
  }

  private recognise(): Format | undefined {
    if (this.stop < MAGIC_BYTES) return undefined;
    const { view, bytes } = this.packet;
    const format = Pcapng.recognise(view, 0) ?? Pcap.recognise(view, 0);
    if (format) return format;
    const head = bytes.toString('hex', 0, MAGIC_BYTES);
    const tool = COMPRESSORS.find(({ magic }) => head.startsWith(magic))?.tool;
    if (tool) throw new CaptureError(`it is compressed; unpack it with "${tool} -d"`);
    throw new CaptureError(`it is not a pcap or pcapng capture: it starts with the bytes ${head}`);
  }

  private useBuffer(size: number): void {
    const buffer = new ArrayBuffer(size);
    this.packet.bytes = Buffer.from(buffer);
    this.packet.view = new DataView(buffer);
  }
}
