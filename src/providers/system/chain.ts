import { constants } from 'node:os';
import { type ReceiveWork, type ScatterList, Word64 } from '../../model/work.js';
import { Arena } from '../../os/memory.js';
import { alignUp } from '../../os/struct.js';
import { ELEMENT, RECEIVE } from './abi.js';
import { type Pointer, succeeded } from './foreign.js';

export const LITTLE = true;
const LONGEST = 32;
const FULL = [constants.errno.ENOMEM, constants.errno.ENOSPC];

/** Sends and receives start alike. */
const { wr_id: ID_AT, next: NEXT_AT, sg_list: LIST_AT, num_sge: COUNT_AT } = RECEIVE.offsets;
const { addr: ADDRESS_AT, length: LENGTH_AT, lkey: KEY_AT } = ELEMENT.offsets;
const ELEMENT_BYTES = ELEMENT.size;

const address = new Word64();

export interface ChainShape {
  /** The C name of the verb, for messages. */
  readonly verb: string;
  readonly post: (queue: Pointer, first: Pointer, refused: Pointer) => number;
  readonly queue: Pointer;
  readonly requestBytes: number;
  readonly maxSge: number;
  readonly maxInline: number;
}

/**
 * Work requests in C's form, linked so that one call posts them all. A caller must hear of a full queue with the
 * request that meets it, so a request waits here only while the queue surely has room for it.
 */
export class Chain extends Arena {
  /** Posted or waiting here, and not yet known to be done. Too high a count costs only the batching. */
  outstanding = 0;
  private readonly entryBytes: number;
  private readonly first = BigInt(this.address);
  /** Where the library says which request it refused. */
  private readonly refusedPointer = BigInt(this.address + this.bytes.length - 8);
  private readonly start = new Word64();
  private length = 0;

  constructor(
    private readonly shape: ChainShape,
    public depth: number,
  ) {
    const entryBytes = shape.requestBytes + Math.max(shape.maxSge, 1) * ELEMENT_BYTES + alignUp(shape.maxInline, 8);
    super(8 + LONGEST * entryBytes);
    this.entryBytes = entryBytes;
    this.start.setNumber(this.address);
  }

  /** Starts a request, and returns where it is. `add` ends it. */
  begin(id: Word64, isSure: boolean): number {
    if (this.length === LONGEST || !this.mayWait(isSure)) this.post();
    const at = this.length * this.entryBytes;
    id.write(this.view, at + ID_AT, LITTLE);
    this.link(at + LIST_AT, at + this.shape.requestBytes);
    return at;
  }

  setList(at: number, { elements, count }: ScatterList): void {
    const { view } = this;
    view.setInt32(at + COUNT_AT, count, LITTLE);
    for (let index = 0, to = at + this.shape.requestBytes; index < count; index++, to += ELEMENT_BYTES) {
      const element = elements[index];
      element.address.write(view, to + ADDRESS_AT, LITTLE);
      view.setInt32(to + LENGTH_AT, element.length, LITTLE);
      view.setInt32(to + KEY_AT, element.key, LITTLE);
    }
  }

  /** The caller may reuse its bytes before the chain is posted, so they are copied. */
  setInline(at: number, parts: readonly Uint8Array[], length: number): void {
    const element = at + this.shape.requestBytes;
    const data = element + ELEMENT_BYTES;
    this.view.setInt32(at + COUNT_AT, length > 0 ? 1 : 0, LITTLE);
    this.view.setInt32(element + LENGTH_AT, length, LITTLE);
    this.link(element + ADDRESS_AT, data);
    for (let part = 0, done = 0; done < length; done += parts[part++].length) this.bytes.set(parts[part], data + done);
  }

  /** False if the queue is full. A request that the driver is not sure to take is posted at once, by itself. */
  add(isSure: boolean): boolean {
    const at = this.length++ * this.entryBytes;
    if (at > 0) this.link(at - this.entryBytes + NEXT_AT, at);
    return this.count(this.shape.verb, this.mayWait(isSure) ? 0 : this.tryPost());
  }

  post(): void {
    if (this.length > 0) succeeded(this.shape.verb, this.tryPost());
  }

  retire(count: number): void {
    this.outstanding = Math.max(0, this.outstanding - count);
  }

  /** Takes the result of posting one request. False if the queue is full. */
  protected count(verb: string, result: number): boolean {
    if (result !== 0 && FULL.includes(Math.abs(result))) return false;
    succeeded(verb, result);
    this.outstanding++;
    return true;
  }

  private mayWait(isSure: boolean): boolean {
    return isSure && this.outstanding < this.depth;
  }

  private tryPost(): number {
    const next = (this.length - 1) * this.entryBytes + NEXT_AT;
    this.view.setInt32(next, 0);
    this.view.setInt32(next + 4, 0);
    this.length = 0;
    return this.shape.post(this.shape.queue, this.first, this.refusedPointer);
  }

  /** Makes the pointer at `at` point to `target`. */
  private link(at: number, target: number): void {
    address.setSum(this.start, 0, target);
    address.write(this.view, at, LITTLE);
  }
}

export class ReceiveChain extends Chain {
  constructor(shape: Omit<ChainShape, 'requestBytes' | 'maxInline'>, depth: number) {
    super({ ...shape, requestBytes: RECEIVE.size, maxInline: 0 }, depth);
  }

  push({ id, list }: ReceiveWork): boolean {
    this.setList(this.begin(id, true), list);
    return this.add(true);
  }
}
