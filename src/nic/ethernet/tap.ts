import { closeSync, constants, openSync } from 'node:fs';
import { constants as osConstants } from 'node:os';
import { Counter } from '../../model/counters.js';
import { invalid, quote } from '../../model/errors.js';
import { errorCodeOf, SystemError, syscall, trySyscall } from '../../os/addon.js';
import type { Arena } from '../../os/memory.js';
import { Watcher } from '../../os/watch.js';
import { MAX_ETHERNET_FRAME_BYTES } from '../../wire/ethernet.js';
import type { Run } from '../run.js';
import type { EthernetFrame } from './frame.js';
import { FrameSource } from './frame-source.js';
import type { EthernetSwitch } from './switch.js';

const TUNSETIFF = 0x400454ca;
const TAP_WITHOUT_PACKET_INFO = 0x1002;
const IFREQ_BYTES = 40;
const NAME_BYTES = 16;

function explainFailure(name: string, error: unknown): string {
  const reasons: Record<string, string | undefined> = {
    ENOENT: 'there is no /dev/net/tun',
    EACCES: 'you may not open /dev/net/tun',
    EPERM: `it is not yours; have root run "ip tuntap add dev ${name} mode tap user $USER", or use "unshare -rn"`,
    EBUSY: 'another program has it open',
    EINVAL: 'an interface of another kind has that name',
  };
  return reasons[errorCodeOf(error) ?? ''] ?? (error as Error).message;
}

/** Returns a descriptor for `TapDevice`. An interface that does not exist is made, and lasts as long as that does. */
export function openTap(name: string): number {
  if (!/^[\w.@+-]{1,15}$/.test(name)) {
    throw invalid(`${quote(name)} cannot name a TAP device; use 1 to 15 letters, digits, dots, dashes or underscores`);
  }
  const request = Buffer.alloc(IFREQ_BYTES);
  request.write(name);
  request.writeUInt16LE(TAP_WITHOUT_PACKET_INFO, NAME_BYTES);
  let fd: number | undefined;
  try {
    fd = openSync('/dev/net/tun', constants.O_RDWR | constants.O_NONBLOCK);
    syscall('ioctl', fd, TUNSETIFF, request);
    return fd;
  } catch (error) {
    if (fd !== undefined) closeSync(fd);
    throw invalid(`cannot open the TAP device ${name}: ${explainFailure(name, error)}`);
  }
}

/** Joins a run's raw queue pairs to the kernel's network. As on a wire, a frame that finds no receive is lost. */
export class TapDevice extends FrameSource {
  private readonly watcher: Watcher;

  /** It closes `fd`, also if it throws. `runEngine` is called when frames have come. */
  constructor(
    ethernet: EthernetSwitch,
    run: Run,
    warn: (text: string) => void,
    private readonly fd: number,
    runEngine: () => void,
  ) {
    super(ethernet, run, warn);
    try {
      this.watcher = new Watcher(fd, () => {
        this.wake();
        runEngine();
      });
    } catch (error) {
      closeSync(fd);
      throw error;
    }
    this.watcher.hold(false);
  }

  send(arena: Arena, offset: number, length: number): void {
    const isSent = !this.hasEnded && trySyscall('write', this.fd, arena.address + offset, length) >= 0;
    this.ethernet.counters[isSent ? Counter.WireSent : Counter.SendError]++;
    if (!isSent) this.run.explain('a frame is lost: the TAP device is down, or has gone');
  }

  override close(): void {
    if (this.hasEnded) return;
    super.close();
    this.watcher.stop();
    closeSync(this.fd);
  }

  protected read(offset: number): number {
    const result = trySyscall('read', this.fd, this.arena.address + offset, MAX_ETHERNET_FRAME_BYTES + 1);
    if (result >= 0 || result === -osConstants.errno.EAGAIN) return Math.max(result, -1);
    this.warn(`the TAP device has gone: ${new SystemError('read', result).message}`);
    this.close();
    return -1;
  }

  protected offer(frame: EthernetFrame): boolean {
    this.ethernet.counters[Counter.WireReceived]++;
    return this.ethernet.admit(frame, this.run, false);
  }
}
