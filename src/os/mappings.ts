/** What a process has mapped, asked of a descriptor of its /proc/PID/maps. */
import { readSync } from 'node:fs';
import { constants } from 'node:os';
import { trySyscall } from './addon.js';
import { bytes, pointer, Struct, u64 } from './struct.js';

/** Since Linux 6.11. Before that, only the whole list can be read, which takes longer the more is mapped. */
const PROCMAP_QUERY = 0xc0686611;
const QUERY = new Struct('procmap_query', {
  size: u64,
  query_flags: u64,
  query_addr: pointer,
  vma_start: pointer,
  vma_end: pointer,
  vma_flags: u64,
  vma_page_size: u64,
  vma_offset: pointer,
  inode: u64,
  device: u64,
  _rest: bytes(24),
});
const READABLE = 1;
const WRITABLE = 2;
const SHARED = 8n;
const OR_NEXT = 0x10;

const chunk = Buffer.alloc(16_384);

function* linesOf(maps: number): Generator<string> {
  let unfinished = '';
  for (let position = 0; ; ) {
    const length = readSync(maps, chunk, 0, chunk.length, position);
    if (length === 0) return;
    position += length;
    const lines = (unfinished + chunk.toString('latin1', 0, length)).split('\n');
    unfinished = lines.pop() as string;
    yield* lines;
  }
}

/** Whether the byte at an address has a page behind it, which one past the end of its file has not. */
type IsBacked = (address: number) => boolean;

function* isListed(
  maps: number,
  from: number,
  to: number,
  forWriting: boolean,
  isBacked: IsBacked,
): Generator<void, boolean> {
  let checkedTo = from;
  for (const line of linesOf(maps)) {
    yield;
    const [start, end] = line.split(/[- ]/, 2).map((digits) => Number.parseInt(digits, 16));
    if (end <= checkedTo) continue;
    const rights = line.slice(line.indexOf(' ') + 1);
    if (start > checkedTo || (forWriting ? rights[1] !== 'w' : rights[0] !== 'r')) return false;
    checkedTo = Math.min(end, to);
    if (!isBacked(checkedTo - 1)) return false;
    if (checkedTo === to) return true;
  }
  return false;
}

/** `isBacked` is asked of the range's last byte in each mapping. It yields there, as a process can have thousands. */
export function* isMapped(
  maps: number,
  from: number,
  to: number,
  forWriting: boolean,
  isBacked: IsBacked,
): Generator<void, boolean> {
  if (to > Number.MAX_SAFE_INTEGER) return false;
  const query_flags = forWriting ? WRITABLE : READABLE;
  for (let checkedTo = from; checkedTo < to; ) {
    const query = QUERY.encode({ size: QUERY.size, query_flags, query_addr: checkedTo });
    const result = trySyscall('ioctl', maps, PROCMAP_QUERY, query);
    if (result < 0)
      return result !== -constants.errno.ENOENT && (yield* isListed(maps, from, to, forWriting, isBacked));
    checkedTo = Math.min(QUERY.read(query).vma_end, to);
    if (!isBacked(checkedTo - 1)) return false;
    yield;
  }
  return true;
}

/** Undefined once the process has ended. */
export function firstReadableAddress(maps: number): number | undefined {
  try {
    for (const line of linesOf(maps)) if (/^\S+ r/.test(line)) return Number.parseInt(line, 16);
  } catch {
    // The process has been reaped.
  }
  return undefined;
}

export interface CodeMapping {
  readonly start: number;
  readonly end: number;
  /** Of `start`, in the file. */
  readonly offset: number;
  readonly path: string;
}

/** The files that are mapped for execution. There are none once the process has ended. */
export function codeMappings(maps: number): CodeMapping[] {
  try {
    return [...linesOf(maps)].flatMap((line) => {
      const fields = /^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(\/.*?)(?: \(deleted\))?$/s.exec(line);
      if (!fields) return [];
      const [start, end, offset] = fields.slice(1, 4).map((digits) => Number.parseInt(digits, 16));
      return { start, end, offset, path: Buffer.from(fields[4], 'latin1').toString().replaceAll('\\012', '\n') };
    });
  } catch {
    return [];
  }
}

/** One line of the list. */
export interface AreaOfMemory {
  readonly start: number;
  readonly end: number;
  /** Its device and inode, if it is mapped as shared. */
  readonly sharedFile: string | undefined;
  /** Of `start`, in the file. */
  readonly offset: number;
}

function listedAreasIn(maps: number, from: number, to: number): AreaOfMemory[] {
  const areas: AreaOfMemory[] = [];
  for (const line of linesOf(maps)) {
    const [first, last, offset, device, inode] = line.replace(/^(\w+)-(\w+) \S+/, '$1 $2').split(' ', 5);
    const [start, end] = [first, last].map((digits) => Number.parseInt(digits, 16));
    if (start >= to) break;
    const sharedFile = /^\S+ ...s/.test(line) ? `${device} ${inode}` : undefined;
    if (end > from) areas.push({ start, end, sharedFile, offset: Number.parseInt(offset, 16) });
  }
  return areas;
}

/** The whole of each mapping that a range touches. There are none once the process has ended. */
export function areasIn(maps: number, from: number, to: number): AreaOfMemory[] {
  const areas: AreaOfMemory[] = [];
  try {
    for (let at = from; at < to; at = areas[areas.length - 1].end) {
      const query = QUERY.encode({ size: QUERY.size, query_flags: OR_NEXT, query_addr: at });
      const result = trySyscall('ioctl', maps, PROCMAP_QUERY, query);
      if (result < 0) return result === -constants.errno.ENOENT ? areas : listedAreasIn(maps, from, to);
      const { vma_start: start, vma_end: end, vma_flags, vma_offset: offset, inode, device } = QUERY.read(query);
      if (start >= to) break;
      areas.push({ start, end, sharedFile: vma_flags & SHARED ? `${device} ${inode}` : undefined, offset });
    }
  } catch {
    // The process has been reaped.
  }
  return areas;
}
