import type { PinnedPages } from '../../model/mapping.js';
import { type AreaOfMemory, areasIn } from '../../os/mappings.js';
import { PageEvents } from './page-events.js';
import { ReplacedPages } from './replaced-pages.js';

const isInSameFile = (then: AreaOfMemory, now: AreaOfMemory): boolean =>
  then.sharedFile !== undefined &&
  then.sharedFile === now.sharedFile &&
  then.start - then.offset === now.start - now.offset;

/** Tells whether a process still has the pages that a card would have pinned. */
export class PageWatch {
  private readonly replaced = new ReplacedPages();
  private events: PageEvents | undefined = undefined;

  /** `maps` is the descriptor of its /proc/PID/maps. `onBlind` hears why some memory cannot be watched. */
  constructor(
    private readonly maps: number | undefined,
    private readonly onBlind: (why: string) => void,
  ) {}

  start(userfaultfd: number): void {
    this.stop();
    this.events = PageEvents.open(userfaultfd, (start, end) => this.replaced.add(start, end));
    if (!this.events) this.onBlind("at all, since this kernel's userfaultfd has no events");
  }

  stop(): void {
    this.events?.close();
    this.events = undefined;
  }

  /** False if a registration must wait, since an older change could then be taken for a newer one. */
  catchUp(): boolean {
    return this.events?.catchUp() ?? true;
  }

  pin(start: number, length: number): PinnedPages | undefined {
    const { events, maps, replaced } = this;
    if (!events || maps === undefined) return undefined;
    const areas = areasIn(maps, start, start + length);
    // Watching a part would split the mapping, and `mremap` fails across a split.
    if (areas.filter((area) => !events.watch(area.start, area.end)).length > 0)
      this.onBlind('in some mappings, which userfaultfd refuses, as it does those of files before Linux 6.7');
    const shared = areas.filter(({ sharedFile }) => sharedFile !== undefined);
    let pinnedAt = replaced.now;
    return {
      isReplaced: (address, bytes) => {
        if (!this.events || !replaced.hasChangedSince(pinnedAt, address, address + bytes)) return false;
        if (this.isMappedAgain(shared, start, start + length)) pinnedAt = replaced.now;
        return pinnedAt !== replaced.now && !this.isMappedAgain(shared, address, address + bytes);
      },
    };
  }

  /** A shared file keeps its pages, so the same part of it at the same address is the same memory. */
  private isMappedAgain(shared: readonly AreaOfMemory[], start: number, end: number): boolean {
    let checkedTo = start;
    for (const area of shared.length > 0 ? areasIn(this.maps as number, start, end) : []) {
      if (area.start > checkedTo || !shared.some((then) => isInSameFile(then, area))) return false;
      this.events?.watch(area.start, area.end);
      checkedTo = area.end;
    }
    return checkedTo >= end;
  }
}
