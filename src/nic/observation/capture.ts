import { constants, openSync } from 'node:fs';
import type { FrameCopy } from '../../links/frame-copy.js';
import type { Clock } from '../../model/environment.js';
import { type ErrorCode, invalid, quote, VerbsError } from '../../model/errors.js';
import { errorCodeOf } from '../../os/addon.js';
import { reasonOf } from '../../os/errno.js';
import type { Direction } from '../../wire/capture/packet.js';
import { fileHeader, packetBlock } from '../../wire/capture/writer.js';
import { wrapInEthernet } from '../../wire/encapsulation.js';
import { macOf } from '../port.js';
import { CaptureFile } from './capture-file.js';

/** The file keeps what it holds until the capture begins. */
export function openCaptureFile(path: string): number {
  if (typeof path !== 'string' || path === '')
    throw invalid(`capture is ${quote(path)}; it must be the path of a file`);
  if (path === '-') throw invalid('capture is "-"; for standard output write /dev/stdout');
  try {
    return openSync(path, constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK);
  } catch (error) {
    const code = errorCodeOf(error);
    const why = code === 'ENXIO' ? 'nothing reads from it; start the reader of a pipe first' : reasonOf(error);
    throw new VerbsError(code as ErrorCode, `cannot write the capture ${path}: ${why}`);
  }
}

/** A pcapng file. Each packet is written as it passes, so the file is whole after a crash. */
export class Capture {
  readonly file: CaptureFile;
  /** The Unix time, in nanoseconds, at which the clock reads 0. */
  private readonly epoch: bigint;

  /** It takes the descriptor over. `now` is the Unix time in milliseconds. */
  constructor(
    fd: number,
    private readonly clock: Clock,
    now: number,
    warn: (text: string) => void,
  ) {
    this.epoch = BigInt(Math.round(now)) * 1_000_000n - this.readClock();
    // The first block is the header.
    this.file = new CaptureFile(fd, (blocks, why) =>
      warn(`the capture stops after ${Math.max(0, blocks - 1)} packets: ${why}`),
    );
    this.file.write(fileHeader('verbwire'));
  }

  record(copy: FrameCopy, direction: Direction, comments: readonly string[]): void {
    if (!this.file.isOpen) return;
    const frame = wrapInEthernet(copy, copy.bytes, macOf);
    this.file.write(packetBlock(this.epoch + this.readClock(), frame, direction, comments));
  }

  private readClock(): bigint {
    this.clock.refresh();
    return BigInt(Math.round(this.clock.now * 1e6));
  }
}
