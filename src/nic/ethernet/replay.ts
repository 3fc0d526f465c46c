import { closeSync, constants, fstatSync, openSync, readSync } from 'node:fs';
import { invalid } from '../../model/errors.js';
import { errorCodeOf } from '../../os/addon.js';
import { isKnownLinkType, LinkType, NetworkLayer } from '../../wire/capture/link-layer.js';
import type { CapturedPacket } from '../../wire/capture/packet.js';
import { CaptureReader } from '../../wire/capture/reader.js';
import {
  ETHER_TYPE_AT,
  ETHERNET_HEADER_BYTES,
  FRAME_SIZES,
  isFrameLength,
  MAC_BYTES,
  MAX_ETHERNET_FRAME_BYTES,
} from '../../wire/ethernet.js';
import type { HeapTimer } from '../datapath/timers.js';
import type { Run } from '../run.js';
import type { EthernetFrame } from './frame.js';
import { FrameSource } from './frame-source.js';
import type { EthernetSwitch } from './switch.js';

/** A program's other flows tend to follow its first at once, and would miss their frames. */
const QUIET_MS = 100;
const LONGEST_PAUSE_MS = 16;

class ReplayFile {
  isTruncated = false;
  private readonly reader = new CaptureReader();
  private readonly chunk = Buffer.alloc(256 << 10);
  private position = 0;

  constructor(readonly fd: number) {}

  next(): CapturedPacket | undefined {
    for (;;) {
      const packet = this.reader.next();
      if (packet) return packet;
      const length = readSync(this.fd, this.chunk, 0, this.chunk.length, this.position);
      if (length === 0) break;
      this.position += length;
      this.reader.push(this.chunk.subarray(0, length));
    }
    this.isTruncated = this.reader.end().isTruncated;
    return undefined;
  }
}

const OPEN_FAILURES: Record<string, string | undefined> = {
  ENOENT: 'there is no such file',
  EACCES: 'permission denied',
};

/** Returns a descriptor for `Replay`, having made sure that the file starts as a capture that it can play. */
export function openCapture(path: string): number {
  let fd: number | undefined;
  try {
    fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    if (!fstatSync(fd).isFile()) throw new Error('it is not a regular file');
    const { linkType = LinkType.Ethernet } = new ReplayFile(fd).next()?.interface ?? {};
    if (!isKnownLinkType(linkType)) throw new Error(`its link type is ${linkType}, which is neither Ethernet nor IP`);
    return fd;
  } catch (error) {
    if (fd !== undefined) closeSync(fd);
    throw invalid(`cannot replay ${path}: ${OPEN_FAILURES[errorCodeOf(error) ?? ''] ?? (error as Error).message}`);
  }
}

/** `Buffer.copy` would make a view for each packet. */
function copyFrame(from: DataView, start: number, length: number, to: DataView, offset: number): void {
  if (length > MAX_ETHERNET_FRAME_BYTES) return;
  let at = 0;
  for (; at + 4 <= length; at += 4) to.setInt32(offset + at, from.getInt32(start + at, true), true);
  for (; at < length; at++) to.setUint8(offset + at, from.getUint8(start + at));
}

/** Plays a capture once, as fast as the run posts receives. A frame waits for its queue, so none is lost. */
export class Replay extends FrameSource {
  private readonly file: ReplayFile;
  private readonly layer = new NetworkLayer();
  /** Posting a receive rings no doorbell. So the queues are polled, less and less often. */
  private readonly timer: HeapTimer;
  private pause = 1;
  private waiting: CapturedPacket | undefined = undefined;
  private skipped = 0;
  private hasStarted = false;

  /** It closes `fd`. `mac` is the destination of packets that were captured without an Ethernet header. */
  constructor(
    ethernet: EthernetSwitch,
    run: Run,
    warn: (text: string) => void,
    fd: number,
    private readonly mac: Uint8Array,
  ) {
    super(ethernet, run, warn);
    this.file = new ReplayFile(fd);
    this.timer = ethernet.engine.timers.create(this.wake);
  }

  onFlow(): void {
    this.timer.startFromNow(QUIET_MS);
  }

  override transmit(): number {
    this.pause = Math.min(2 * this.pause, LONGEST_PAUSE_MS);
    if (this.ethernet.isListening(this.run)) super.transmit();
    if (!this.hasEnded) this.timer.start(this.pause);
    return 0;
  }

  override close(): void {
    if (this.hasEnded) return;
    if (!this.hasStarted) this.warn('nothing was replayed, since no flow led to a posted receive');
    super.close();
    this.timer.dispose();
    closeSync(this.file.fd);
  }

  protected read(offset: number): number {
    const packet = this.waiting ?? this.nextPacket();
    if (!packet) return -1;
    const length = this.copy(packet, offset);
    if (isFrameLength(length)) this.waiting = packet;
    else this.skipped++;
    return length;
  }

  protected offer(frame: EthernetFrame): boolean {
    if (!this.ethernet.admit(frame, this.run, true)) return false;
    this.waiting = undefined;
    this.pause = 1;
    return true;
  }

  private copy(packet: CapturedPacket, offset: number): number {
    const { layer, arena } = this;
    if (packet.interface.linkType === LinkType.Ethernet) {
      copyFrame(packet.view, packet.offset, packet.length, arena.view, offset);
      return packet.length;
    }
    if (!layer.locate(packet)) return 0;
    arena.bytes.set(this.mac, offset);
    arena.bytes.fill(0, offset + MAC_BYTES, offset + ETHER_TYPE_AT);
    arena.view.setUint16(offset + ETHER_TYPE_AT, layer.etherType);
    copyFrame(packet.view, layer.offset, layer.length, arena.view, offset + ETHERNET_HEADER_BYTES);
    return ETHERNET_HEADER_BYTES + layer.length;
  }

  private nextPacket(): CapturedPacket | undefined {
    this.hasStarted = true;
    try {
      const packet = this.file.next();
      if (packet) return packet;
      if (this.file.isTruncated) this.warn('the replayed capture ends in the middle of a packet');
    } catch (error) {
      this.warn(`the replay has stopped: ${(error as Error).message}`);
    }
    if (this.skipped > 0) {
      this.warn(`the replay left out ${this.skipped} packets that are not Ethernet frames of ${FRAME_SIZES} bytes`);
    }
    this.close();
    return undefined;
  }
}
