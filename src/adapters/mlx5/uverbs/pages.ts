/** What an mlx5 program maps of the device, and where that lies in its context's file. */
import { readFileSync, writeSync } from 'node:fs';
import type { Clock } from '../../../model/environment.js';
import { invalid } from '../../../model/errors.js';
import type { SharedMemory } from '../../../os/memory.js';
import { TICKS_PER_MILLISECOND } from '../completion-entries.js';
import { MLX5_CLOCK } from './abi.js';

export const enum FileAt {
  Registers = 0,
  Clock = 0x1_0000,
  DeviceMemory = 0x2_0000,
}

/** An offset counts pages. It has one of these in its second byte, and an index in the bytes around that. */
const enum MapCommand {
  Registers = 0,
  CombinedRegisters = 2,
  UncachedRegisters = 3,
  MoreRegisters = 6,
  Clock = 7,
  DeviceMemory = 8,
}

const AT_PAGESZ = 6n;

function findPageBytes(): number {
  const vector = readFileSync('/proc/self/auxv');
  let at = 0;
  while (vector.readBigUInt64LE(at) !== AT_PAGESZ) at += 16;
  return Number(vector.readBigUInt64LE(at + 8));
}

/** What a program gives to `mmap` for a UAR that it has allocated. */
export function registersMapping(): { offset: number; length: number } {
  const length = findPageBytes();
  return { offset: (MapCommand.MoreRegisters << 8) * length, length };
}

/** `deviceMemoryAt` gives the place of the allocation that has an index. */
export function placeOfMapping(offset: number, deviceMemoryAt: (index: number) => number): number {
  const page = offset / findPageBytes();
  switch ((page >> 8) & 0xff) {
    // One page serves as all of them: a register only tells us to read the records.
    case MapCommand.Registers:
    case MapCommand.CombinedRegisters:
    case MapCommand.UncachedRegisters:
    case MapCommand.MoreRegisters:
      return FileAt.Registers;
    case MapCommand.Clock:
      return FileAt.Clock;
    case MapCommand.DeviceMemory:
      return deviceMemoryAt((page & 0xff) | ((page >> 16) << 8));
    default:
      throw invalid('the device has no such page');
  }
}

/** Says how timestamps turn into the time of day. A tick is a nanosecond, and the count does not wrap. */
export function writeClockPage(file: SharedMemory, clock: Clock): void {
  clock.refresh();
  const page = MLX5_CLOCK.encode({
    nsec: BigInt(Date.now()) * 1_000_000n,
    cycles: Math.round(clock.now * TICKS_PER_MILLISECOND),
    mult: 1,
    mask: 2n ** 63n - 1n,
    overflow_period: 2n ** 62n,
  });
  writeSync(file.fd, page, 0, page.length, FileAt.Clock);
}
