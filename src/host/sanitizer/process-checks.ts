import { getSystemErrorName } from 'node:util';
import { OWN_SPACE } from '../../model/extents.js';
import type { MemoryChecks, PinnedPages } from '../../model/mapping.js';
import type { Stack } from '../../model/stack.js';
import { TWO_TO_32 } from '../../model/work.js';
import type { Sanitizer } from '../../nic/sanitizer/sanitizer.js';
import { copyNow } from '../../os/copy.js';
import { areasIn } from '../../os/mappings.js';
import { Arena } from '../../os/memory.js';
import { type ProcessMemory, Unfinished } from '../process-memory.js';
import { DELIVERED_RANGES, LogWord } from '../shim-protocol.js';
import type { CallLog } from '../stacks/call-log.js';
import { PageWatch } from './page-watch.js';

/** How AddressSanitizer's shadow marks heap memory that was freed. */
const FREED = 0xfd;

/** A process that makes no call is told of no more than this. */
const MOST_DELIVERED = 2 ** 20;

const shadow = new Arena(32 << 10);

/** What the sanitizer learns of a stock program's memory from the kernel and from other checkers, and tells those. */
export class ProcessChecks implements MemoryChecks {
  private readonly pages: PageWatch;
  /** Starts and ends of what valgrind has not heard of yet. */
  private readonly delivered = new Map<number, number>();
  private newest = 0;
  /** Why no page is watched. It is said only of a process that registers memory. */
  private blindness: string | undefined = undefined;

  constructor(
    private readonly sanitizer: Sanitizer,
    private readonly memory: ProcessMemory,
    private readonly log: CallLog,
  ) {
    this.pages = new PageWatch(memory.maps, (why) => this.warnOfBlindness(why));
    log.words[LogWord.WantsPageEvents] = 1;
    log.summer = sanitizer.summer;
  }

  get hasShadow(): boolean {
    return this.log.words[LogWord.ShadowScale] > 0;
  }

  get wantsDeliveries(): boolean {
    return this.log.words[LogWord.IsUnderValgrind] === 1;
  }

  /** The shim's request of that name. */
  onPageEvents(fd: number | undefined, errno: number): void {
    if (fd !== undefined) {
      this.pages.start(fd);
    } else if (errno === 0) {
      this.pages.stop();
      this.warnOfBlindness('in a process that has a userfaultfd of its own');
    } else {
      const reason = errno < 4096 ? getSystemErrorName(-errno) : errno;
      this.blindness = `at all, since userfaultfd is refused with ${reason}; in a container, let its seccomp profile allow that`;
    }
  }

  /** The shim's request of that name. Requests that were never polled get their last look. */
  onExit(inStack: number, noticed: Stack | undefined): void {
    const { maps } = this.memory;
    const [stack] = maps === undefined ? [] : areasIn(maps, inStack, inStack + 1);
    const isOnStack = (address: number): boolean => !stack || (address >= stack.start && address < stack.end);
    for (const { checks } of this.log.queues.values()) checks?.onExit(isOnStack, noticed);
  }

  pin(start: number, length: number): PinnedPages | undefined {
    const blindness = this.wantsDeliveries ? 'under valgrind' : this.blindness;
    if (blindness) this.warnOfBlindness(blindness);
    if (!this.pages.catchUp()) throw new Unfinished();
    return this.pages.pin(start, length);
  }

  firstFreed(address: number, length: number): number | undefined {
    if (!this.hasShadow) return undefined;
    const { words } = this.log;
    const granule = 2 ** (words[LogWord.ShadowScale] & 7);
    const base = (words[LogWord.ShadowOffset] >>> 0) + TWO_TO_32 * (words[LogWord.ShadowOffset + 1] >>> 0);
    const end = Math.ceil((address + length) / granule);
    for (let at = Math.floor(address / granule); at < end; at += shadow.bytes.length) {
      const count = Math.min(shadow.bytes.length, end - at);
      if (!copyNow(this.memory.id, base + at, OWN_SPACE, shadow.address, count)) return undefined;
      const index = Buffer.from(shadow.bytes.buffer, 0, count).indexOf(FREED);
      if (index >= 0) return Math.max(address, (at + index) * granule);
    }
    return undefined;
  }

  onDelivered(address: number, length: number): void {
    const { delivered } = this;
    if (!this.wantsDeliveries || delivered.size === MOST_DELIVERED) return;
    if (delivered.get(this.newest) !== address) this.newest = address;
    delivered.set(this.newest, Math.max(address + length, delivered.get(this.newest) ?? 0));
  }

  /** Call this before each reply. */
  tellDelivered(): void {
    const { words } = this.log;
    let count = 0;
    for (const [start, end] of this.delivered) {
      const at = LogWord.Delivered + 4 * count;
      words.set([start % TWO_TO_32, start / TWO_TO_32, (end - start) % TWO_TO_32, (end - start) / TWO_TO_32], at);
      this.delivered.delete(start);
      if (++count === DELIVERED_RANGES) break;
    }
    words[LogWord.DeliveredCount] = count;
  }

  close(): void {
    this.pages.stop();
    this.delivered.clear();
  }

  private warnOfBlindness(where: string): void {
    this.sanitizer.warnOnce(`--sanitize cannot find stale-region ${where}`);
  }
}
