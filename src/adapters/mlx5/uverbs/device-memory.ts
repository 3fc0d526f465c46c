/** Memory on the card. Here it is part of the context's file, which the program and the daemon both map. */

import { Handles } from '../../../host/handles.js';
import { unsupported } from '../../../host/uverbs/command.js';
import { checkRoom, familyBytes } from '../../../host/uverbs/context-file.js';
import { type Ioctl, type Method, ObjectId } from '../../../host/uverbs/ioctl.js';
import { Access } from '../../../model/codes.js';
import { NumberTable } from '../../../model/collections.js';
import { checkRange, invalid, VerbsError } from '../../../model/errors.js';
import { OWN_SPACE } from '../../../model/extents.js';
import type { AddressSpace } from '../../../model/mapping.js';
import type { Region } from '../../../nic/memory/regions.js';
import { Arena, PAGE_BYTES, type SharedMemory, unmap } from '../../../os/memory.js';
import { alignUp } from '../../../os/struct.js';
import type { Mlx5Context } from './context.js';
import { FileAt } from './pages.js';

/** What a ConnectX-5 has. Here each context has as much. */
export const DEVICE_MEMORY_BYTES = 131_072;
const UNIT_BYTES = 64;

class DeviceMemory implements AddressSpace {
  readonly id = OWN_SPACE;
  isReachable = true;
  readonly index: number;
  readonly arena: Arena;
  readonly regions = new WeakSet<Region>();

  constructor(
    private readonly owner: DeviceMemories,
    readonly length: number,
  ) {
    checkRoom(FileAt.DeviceMemory + (owner.count + 1) * DEVICE_MEMORY_BYTES);
    this.index = owner.indices.add(this);
    owner.count++;
    this.arena = new Arena(owner.file.map(owner.offsetOf(this.index), alignUp(length, PAGE_BYTES)));
    owner.usedBytes += alignUp(length, UNIT_BYTES);
  }

  destroy(): void {
    const { owner, arena } = this;
    for (const region of owner.regions.values()) {
      if (this.regions.has(region)) throw new VerbsError('EBUSY', 'a region still lies in the device memory');
    }
    this.isReachable = false;
    owner.file.discard(owner.offsetOf(this.index), arena.bytes.length);
    unmap(arena.bytes.buffer as ArrayBuffer);
    owner.indices.delete(this.index);
    owner.count--;
    owner.usedBytes -= alignUp(this.length, UNIT_BYTES);
  }
}

export class DeviceMemories extends Handles<DeviceMemory> {
  /** The program maps an allocation by its index. */
  readonly indices = new NumberTable<DeviceMemory>(
    0,
    Math.min(0xffff, Math.floor((familyBytes() - FileAt.DeviceMemory) / DEVICE_MEMORY_BYTES) - 1),
  );
  count = 0;
  usedBytes = 0;

  constructor(
    readonly file: SharedMemory,
    readonly regions: Handles<Region>,
  ) {
    super('device memory');
  }

  offsetOf(index: number): number {
    if (!this.indices.get(index)) throw invalid('no device memory has that index');
    return FileAt.DeviceMemory + index * DEVICE_MEMORY_BYTES;
  }
}

const [START_OFFSET, PAGE_INDEX, TYPE] = [0x1000, 0x1001, 0x1002];

function allocate({ deviceMemories }: Mlx5Context, ioctl: Ioctl): void {
  const [handle, length, alignment] = [0, 1, 2];
  if (ioctl.has(TYPE) && ioctl.number(TYPE) !== 0) throw unsupported('memory for steering');
  const bytes = checkRange('the length', ioctl.number(length), 1, DEVICE_MEMORY_BYTES);
  checkRange('the alignment', ioctl.number(alignment), 0, Math.log2(DEVICE_MEMORY_BYTES));
  if (deviceMemories.usedBytes + bytes > DEVICE_MEMORY_BYTES)
    throw new VerbsError('ENOMEM', 'the device memory is full');
  const memory = new DeviceMemory(deviceMemories, bytes);
  ioctl.outputHandle(handle, deviceMemories.add(memory));
  ioctl.outputNumber(START_OFFSET, 0);
  ioctl.outputNumber(PAGE_INDEX, memory.index);
}

function register({ nic, pds, regions, deviceMemories }: Mlx5Context, ioctl: Ioctl): void {
  const [handle, offset, length, pd, access, source, lkey, rkey] = [0, 1, 2, 3, 4, 5, 6, 7];
  const memory = deviceMemories.get(ioctl.number(source));
  const start = checkRange('the offset', ioctl.number(offset), 0, memory.length - 1);
  if (!(ioctl.number(access) & Access.ZeroBased)) throw invalid('a region of device memory must be zero-based');
  const region = nic.createRegion(pds.get(ioctl.number(pd)), {
    space: memory,
    locksNothing: true,
    segments: [
      {
        address: memory.arena.address + start,
        length: checkRange('the length', ioctl.number(length), 0, memory.length - start),
      },
    ],
    iova: 0n,
    access: ioctl.number(access),
  });
  memory.regions.add(region);
  ioctl.outputHandle(handle, regions.add(region));
  ioctl.outputNumber(lkey, region.lkey);
  ioctl.outputNumber(rkey, region.key);
}

export const DEVICE_MEMORY_METHODS: readonly Method<Mlx5Context>[] = [
  { object: ObjectId.DeviceMemory, method: 0, attributes: [0, 1, 2, TYPE], run: allocate },
  {
    object: ObjectId.DeviceMemory,
    method: 1,
    isDestroy: true,
    attributes: 1,
    run: ({ deviceMemories }, ioctl) => deviceMemories.destroy(ioctl.number(0)),
  },
  { object: ObjectId.Region, method: 0, attributes: 8, run: register },
];
