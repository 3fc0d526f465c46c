/** User memory: a range that a program registers, so that commands can put rings, records and keys into it. */

import type { Method } from '../../../host/uverbs/ioctl.js';
import { Access } from '../../../model/codes.js';
import { checkRange, invalid } from '../../../model/errors.js';
import type { AddressSpace, PinnedPages } from '../../../model/mapping.js';
import { MemoryLock } from '../../../nic/memory/lock.js';
import { checkRegionAccess } from '../../../nic/memory/regions.js';
import { type Quota, Resource } from '../../../nic/resources.js';
import { PAGE_BYTES } from '../../../os/memory.js';
import { RecordAt } from '../layout.js';
import type { Mlx5Context } from '../uverbs/context.js';
import type { Request } from './command.js';

export class Umem extends Resource {
  lock: MemoryLock | undefined = undefined;

  constructor(
    quota: Quota,
    readonly space: AddressSpace,
    readonly address: number,
    readonly length: number,
    readonly isWritable: boolean,
    /** In a sanitized run. */
    readonly pinned: PinnedPages | undefined,
  ) {
    super(quota);
  }

  override destroy(): void {
    super.destroy();
    this.lock?.release();
  }
}

export interface UmemRange {
  readonly umem: Umem;
  readonly address: number;
}

/** The `length` bytes that two fields of a command name, by a umem's id and an offset. */
export function findRange<Name extends string>(
  { context, input }: Request<Name>,
  id: NoInfer<Name>,
  offset: NoInfer<Name>,
  length: number,
  forWriting = false,
): UmemRange {
  const umem = input.find(id, 'umem', (number) => context.devx.umems.find(number));
  if (forWriting && !umem.isWritable) throw input.refusal(id, 'that umem was registered without local write access');
  if (input.get(offset) + length <= umem.length) return { umem, address: umem.address + input.get(offset) };
  throw input.refusal(offset, `${length} bytes from there leave the umem, which has ${umem.length}`);
}

/** Where a queue has its doorbell record. It must be in the process that has its ring. */
export function findRecord(request: Request<'dbr_umem_id' | 'dbr_addr'>, ring?: UmemRange): UmemRange {
  const { input } = request;
  const record = findRange(request, 'dbr_umem_id', 'dbr_addr', RecordAt.End);
  if (record.address % 4 !== 0) throw input.refusal('dbr_addr', 'a doorbell record is aligned to 4 bytes');
  if (ring && ring.umem.space !== record.umem.space)
    throw input.unsupported('dbr_umem_id', 'queues whose record is in another process than their ring');
  return record;
}

const UMEM = 0x1002;
const [HANDLE, ADDRESS, LENGTH, ACCESS, ID, PAGE_SIZES] = [0x1000, 0x1001, 0x1002, 0x1003, 0x1004, 0x1005];
const UMEM_ACCESS = Access.LocalWrite | Access.RemoteWrite | Access.RemoteRead | Access.RemoteAtomic;
const RELAXED_ORDERING = 1 << 20;

export const UMEM_METHODS: readonly Method<Mlx5Context>[] = [
  {
    object: UMEM,
    method: 0x1000,
    attributes: [HANDLE, ADDRESS, LENGTH, ACCESS, ID, PAGE_SIZES],
    run({ nic, run, devx }, ioctl) {
      const { memory } = ioctl.call.client;
      const address = ioctl.number(ADDRESS);
      const length = checkRange('the length of a umem', ioctl.number(LENGTH), 1, 2 ** 32 * PAGE_BYTES - 1);
      const access = ioctl.number(ACCESS) & ~RELAXED_ORDERING;
      if (access & ~UMEM_ACCESS) throw invalid('a umem has no rights but to read, to write and for atomics');
      checkRegionAccess(access);
      if (ioctl.has(PAGE_SIZES) && ioctl.input(PAGE_SIZES).every((byte) => byte === 0))
        throw invalid('pgsz_bitmap allows no size of page');
      const isWritable = (access & Access.LocalWrite) !== 0;
      memory.checkMapped(address, length, isWritable);
      const pinned = memory.checks?.pin(address, length);
      run.attempt('reg_mr');
      const lock = new MemoryLock(run, [{ address, length }]);
      const handle = devx.umems.add(
        lock.holdFor(new Umem(nic.quotas.region, memory, address, length, isWritable, pinned)),
      );
      ioctl.outputHandle(HANDLE, handle);
      ioctl.outputNumber(ID, handle);
    },
  },
  {
    object: UMEM,
    method: 0x1001,
    isDestroy: true,
    attributes: [HANDLE],
    run: ({ devx }, ioctl) => devx.umems.destroy(ioctl.number(HANDLE)),
  },
];
