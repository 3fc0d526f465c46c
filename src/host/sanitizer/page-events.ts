/** Learns from a userfaultfd which pages a process has unmapped, moved or dropped. No fault is ever taken. */

import { constants } from 'node:os';
import { closeDescriptor, trySyscall } from '../../os/addon.js';
import { F_SETFL, NON_BLOCKING } from '../../os/constants.js';
import { pointer, Struct, u8, u64 } from '../../os/struct.js';
import { Watcher } from '../../os/watch.js';

const [API, REGISTER, WRITE_PROTECT] = [0xc018aa3f, 0xc020aa00, 0xc018aa06];
const API_VERSION = 0xaan;
const EVENTS = 0x4cn;
/** Since Linux 6.7. With it, mappings of files can be registered too. */
const ANY_MAPPING = 0x8000n;
/** No page is ever protected, so this mode has no effect but the events. */
const PROTECTION_MODE = 2n;

const enum EventType {
  Remap = 0x14,
  Remove = 0x15,
  Unmap = 0x16,
}

const MESSAGE = new Struct('uffd_msg', { event: u8, start: pointer, end: pointer, length: u64 });

const message = Buffer.alloc(MESSAGE.size);

const words = (...values: (number | bigint)[]): BigUint64Array => BigUint64Array.from(values, BigInt);

/** The call that changes a mapping returns only once its event has been read here. */
export class PageEvents {
  private readonly watcher: Watcher;

  private constructor(
    private readonly fd: number,
    private readonly onChange: (start: number, end: number) => void,
  ) {
    this.watcher = new Watcher(fd, () => this.read());
    this.watcher.hold(false);
  }

  /** Takes over the descriptor. Nothing if it is none that works. */
  static open(fd: number, onChange: (start: number, end: number) => void): PageEvents | undefined {
    const enable = (features: bigint): boolean => trySyscall('ioctl', fd, API, words(API_VERSION, features, 0)) === 0;
    if (enable(EVENTS | ANY_MAPPING) || enable(EVENTS)) {
      trySyscall('fcntl', fd, F_SETFL, NON_BLOCKING);
      return new PageEvents(fd, onChange);
    }
    closeDescriptor(fd);
    return undefined;
  }

  /** False if the kernel refuses this kind of mapping, or another userfaultfd has it. */
  watch(start: number, end: number): boolean {
    return trySyscall('ioctl', this.fd, REGISTER, words(start, end - start, PROTECTION_MODE, 0)) === 0;
  }

  /** False while a thread has changed a mapping, and its event is still to come. */
  catchUp(): boolean {
    this.read();
    // The kernel looks for such a change before it looks at the arguments.
    return trySyscall('ioctl', this.fd, WRITE_PROTECT, words(0, 0, 0)) !== -constants.errno.EAGAIN;
  }

  close(): void {
    this.watcher.stop();
    closeDescriptor(this.fd);
  }

  private read(): void {
    while (trySyscall('read', this.fd, message, message.length) === message.length) {
      const { event, start, end, length } = MESSAGE.read(message);
      if (event === EventType.Remap) this.onChange(start, start + Number(length));
      else if (event === EventType.Remove || event === EventType.Unmap) this.onChange(start, end);
    }
  }
}
