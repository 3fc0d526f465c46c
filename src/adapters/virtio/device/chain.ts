import { Extents, OWN_SPACE } from '../../../model/extents.js';
import { TWO_TO_32 } from '../../../model/work.js';
import { CopyBatch } from '../../../os/copy.js';
import { Arena } from '../../../os/memory.js';
import { LITTLE } from '../entries.js';
import { DescriptorAt, DescriptorFlag, MAX_QUEUE_SIZE } from '../layout.js';
import type { GuestMemory } from './guest-memory.js';

const MAX_CHAIN_BYTES = 2 ** 30;

/** Pieces of a guest's memory, as one run of bytes. The boundaries between descriptors carry no meaning. */
export class Buffers {
  length = 0;
  private readonly extents = new Extents();
  private readonly copies = new CopyBatch(64);

  clear(): void {
    this.length = 0;
    this.extents.clear();
  }

  /** False if the piece is not all RAM, or is absurdly long. */
  add(memory: GuestMemory, address: number, length: number): boolean {
    this.length += length;
    return this.length <= MAX_CHAIN_BYTES && memory.translate(address, length, this.extents);
  }

  /** Copies to an address of this process. False if the memory has gone. */
  read(offset: number, to: number, length: number): boolean {
    return this.copy(offset, to, length, true);
  }

  write(offset: number, from: number, length: number): boolean {
    return this.copy(offset, from, length, false);
  }

  private copy(offset: number, own: number, length: number, isRead: boolean): boolean {
    const { extents, copies } = this;
    let skip = offset;
    let done = 0;
    for (let index = 0; index < extents.count && done < length; index++) {
      const taken = Math.max(0, Math.min(length - done, extents.length(index) - skip));
      const address = extents.address(index) + skip;
      if (isRead) copies.add(extents.space(index), address, OWN_SPACE, own + done, taken);
      else copies.add(OWN_SPACE, own + done, extents.space(index), address, taken);
      done += taken;
      skip = Math.max(0, skip - extents.length(index));
    }
    return copies.run() && done === length;
  }
}

const indirect = new Arena(MAX_QUEUE_SIZE * DescriptorAt.End);
const indirectTable = new Buffers();

/** The buffers that one chain of descriptors names. Each descriptor is read once, so the guest cannot race with us. */
export class Chain {
  head = 0;
  readonly readable = new Buffers();
  readonly writable = new Buffers();

  /** Reads the chain that starts at `head`. Returns why it is invalid, if it is. */
  load(memory: GuestMemory, descriptors: DataView, size: number, head: number): string | undefined {
    this.head = head;
    this.readable.clear();
    this.writable.clear();
    return this.follow(memory, descriptors, size, head);
  }

  private follow(memory: GuestMemory, table: DataView, size: number, first: number): string | undefined {
    for (let index = first, count = 0; count < size; count++) {
      if (index >= size) return `descriptor ${index} lies outside its table of ${size}`;
      const at = index * DescriptorAt.End;
      const address =
        table.getUint32(at + DescriptorAt.Address, LITTLE) +
        table.getUint32(at + DescriptorAt.Address + 4, LITTLE) * TWO_TO_32;
      const length = table.getUint32(at + DescriptorAt.Length, LITTLE);
      const flags = table.getUint16(at + DescriptorAt.Flags, LITTLE);
      if (flags & DescriptorFlag.Indirect) {
        if (table === indirect.view || flags & DescriptorFlag.Next)
          return 'an indirect descriptor is nested or chained';
        return this.followIndirect(memory, address, length);
      }
      const isWritable = (flags & DescriptorFlag.Write) !== 0;
      if (!isWritable && this.writable.length > 0) return 'a readable buffer follows a writable one';
      if (!(isWritable ? this.writable : this.readable).add(memory, address, length)) {
        return `a buffer of ${length} bytes at 0x${address.toString(16)} is not in the guest's RAM`;
      }
      if (!(flags & DescriptorFlag.Next)) return undefined;
      index = table.getUint16(at + DescriptorAt.Next, LITTLE);
    }
    return 'a chain of descriptors loops';
  }

  private followIndirect(memory: GuestMemory, address: number, length: number): string | undefined {
    if (length === 0 || length % DescriptorAt.End !== 0 || length > indirect.bytes.length) {
      return `an indirect table has ${length} bytes, not 1 to ${MAX_QUEUE_SIZE} descriptors`;
    }
    indirectTable.clear();
    if (!indirectTable.add(memory, address, length) || !indirectTable.read(0, indirect.address, length)) {
      return "an indirect table is not in the guest's RAM";
    }
    return this.follow(memory, indirect.view, length / DescriptorAt.End, 0);
  }
}
