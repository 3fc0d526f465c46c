import { closeSync, constants, fstatSync, ftruncateSync, openSync, writeSync } from 'node:fs';
import { getSystemErrorMap } from 'node:util';
import type { Direction, FrameCopy } from '../links/frame-copy.js';
import type { Clock } from '../model/environment.js';
import { type ErrorCode, invalid, quote, VerbsError } from '../model/errors.js';
import { fileHeader, packetBlock } from '../wire/capture/writer.js';
import { wrapInEthernet } from '../wire/encapsulation.js';
import { macOf } from './port.js';

const reasonOf = (error: unknown): string =>
  getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0)?.[1] ?? (error as Error).message;

/** It keeps what it holds until the capture begins. It never blocks, so a slow pipe cannot hold the NIC up. */
export function openCaptureFile(path: string): number {
  if (typeof path !== 'string' || path === '')
    throw invalid(`capture is ${quote(path)}; it must be the path of a file`);
  try {
    return openSync(path, constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK);
  } catch (error) {
    throw new VerbsError(
      (error as VerbsError).code as ErrorCode,
      `cannot write the capture ${path}: ${reasonOf(error)}`,
    );
  }
}

/** A pcapng file. Each packet is written as it passes, so the file is whole after a crash. */
export class Capture {
  private size = 0;
  private packets = 0;
  private isOpen = true;

  /** The Unix time, in nanoseconds, at which the clock reads 0. */
  private readonly epoch: bigint;

  /** It takes the descriptor over. `now` is the Unix time in milliseconds. */
  constructor(
    private readonly fd: number,
    private readonly clock: Clock,
    now: number,
    private readonly warn: (text: string) => void,
  ) {
    this.epoch = BigInt(Math.round(now)) * 1_000_000n - this.readClock();
    this.cutBack();
    this.write(fileHeader('verbwire'));
  }

  record({ source, destination, bytes }: FrameCopy, direction: Direction, comments: readonly string[]): void {
    if (!this.isOpen) return;
    this.write(
      packetBlock(
        this.epoch + this.readClock(),
        wrapInEthernet(source, destination, bytes, macOf),
        direction,
        comments,
      ),
    );
    this.packets++;
  }

  close(): void {
    if (this.isOpen) closeSync(this.fd);
    this.isOpen = false;
  }

  private readClock(): bigint {
    this.clock.refresh();
    return BigInt(Math.round(this.clock.now * 1e6));
  }

  private write(block: Buffer): void {
    try {
      for (let done = 0; done < block.length; ) done += writeSync(this.fd, block, done);
      this.size += block.length;
    } catch (error) {
      this.cutBack();
      this.close();
      this.warn(`the capture stops after ${this.packets} packets: ${reasonOf(error)}`);
    }
  }

  /** To its last whole block. */
  private cutBack(): void {
    if (fstatSync(this.fd).isFile()) ftruncateSync(this.fd, this.size);
  }
}
