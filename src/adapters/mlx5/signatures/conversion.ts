/**
 * Converts between a key's memory and what requests see of it. A field depends only on its block and that block's
 * place in the key, so packets may cut anywhere, and may be sent again.
 */
import { Extents, OWN_SPACE } from '../../../model/extents.js';
import type { Layout } from '../../../model/mapping.js';
import { CopyBatch } from '../../../os/copy.js';
import { Arena } from '../../../os/memory.js';
import { type Domain, type FieldPart, isInMask, type Signature } from './domains.js';

export interface Mismatch {
  readonly part: FieldPart;
  readonly isInMemory: boolean;
  readonly found: Uint8Array;
  readonly wanted: Uint8Array;
  /** Of the field's last byte in its domain, as a card reports it. */
  readonly offset: number;
}

export type OnMismatch = (mismatch: Mismatch) => void;

/** Fields that packets have cut in two. Each transfer that is under way has one at most. */
const MOST_CUT_FIELDS = 256;

const extents = new Extents();
const batch = new CopyBatch(256);
let spare = new Arena(8);

/** A copy of the memory that holds the data from `start` to `end`, with the fields of the blocks that end there. */
class Span {
  private readonly first: number;
  private readonly bytes: Uint8Array;
  private changedFrom = Number.POSITIVE_INFINITY;
  private changedTo = 0;

  constructor(
    private readonly layout: Layout,
    private readonly domain: Domain,
    start: number,
    end: number,
  ) {
    this.first = domain.offsetOf(start);
    const length = domain.offsetOf(end) - this.first;
    if (spare.bytes.length < length) spare = new Arena(2 * length);
    this.bytes = spare.bytes.subarray(0, length);
  }

  load(): boolean {
    return this.transfer(0, this.bytes.length, true);
  }

  storeChanges(): boolean {
    return this.changedTo === 0 || this.transfer(this.changedFrom, this.changedTo, false);
  }

  data(start: number, end: number): Uint8Array {
    const parts = this.partsOf(start, end);
    return parts.length === 1 ? parts[0] : Buffer.concat(parts);
  }

  field(index: number): Uint8Array {
    const end = (index + 1) * this.domain.stride - this.first;
    return this.bytes.subarray(end - this.domain.fieldBytes, end);
  }

  setData(start: number, from: Uint8Array): void {
    let done = 0;
    for (const part of this.partsOf(start, start + from.length)) {
      this.change(part, from.subarray(done, done + part.length));
      done += part.length;
    }
  }

  /** `part` is one that `field` has given. */
  change(part: Uint8Array, to: Uint8Array): void {
    part.set(to);
    this.changedFrom = Math.min(this.changedFrom, part.byteOffset);
    this.changedTo = Math.max(this.changedTo, part.byteOffset + part.length);
  }

  private partsOf(start: number, end: number): Uint8Array[] {
    const { domain } = this;
    const parts: Uint8Array[] = [];
    for (let at = start; at < end; ) {
      const length = Math.min(end - at, domain.blockBytes - (at % domain.blockBytes));
      const offset = domain.offsetOf(at) - this.first;
      parts.push(this.bytes.subarray(offset, offset + length));
      at += length;
    }
    return parts;
  }

  private transfer(from: number, to: number, isLoad: boolean): boolean {
    extents.clear();
    if (!this.layout.gather(this.first + from, to - from, extents)) return false;
    for (let index = 0, own = spare.address + from; index < extents.count; own += extents.length(index++)) {
      if (isLoad) batch.add(extents.space(index), extents.address(index), OWN_SPACE, own, extents.length(index));
      else batch.add(OWN_SPACE, own, extents.space(index), extents.address(index), extents.length(index));
    }
    return batch.run();
  }
}

/** Cuts a range of a domain into data of one block, and parts of one field. `at` counts from the range's start. */
function* piecesOf({ stride, blockBytes }: Domain, offset: number, length: number) {
  for (let at = 0; at < length; ) {
    const [index, within] = [Math.floor((offset + at) / stride), (offset + at) % stride];
    const isField = within >= blockBytes;
    const end = Math.min(length, at + (isField ? stride : blockBytes) - within);
    yield { index, isField, skip: isField ? within - blockBytes : within, at, end };
    at = end;
  }
}

const blockOf = (span: Span, { blockBytes }: Domain, index: number): Uint8Array =>
  span.data(index * blockBytes, (index + 1) * blockBytes);

export class Conversion {
  /** In the wire domain. */
  readonly length: number;
  private readonly cutFields = new Map<number, Uint8Array>();

  constructor(
    readonly layout: Layout,
    private readonly signature: Signature,
  ) {
    const { memory, wire } = signature;
    const data = memory.dataBefore(layout.length);
    // A block cannot be completed if memory has no room for its field.
    this.length = wire.offsetOf(memory.offsetOf(data) > layout.length ? data - 1 : data);
  }

  /** Checks the fields in memory, and makes those of the wire. False if memory has gone. */
  read(offset: number, into: Uint8Array, onMismatch: OnMismatch): boolean {
    const { memory, wire } = this.signature;
    const span = this.load(offset, into.length);
    if (!span) return false;
    for (const { index, isField, skip, at, end } of piecesOf(wire, offset, into.length)) {
      if (isField) {
        const field = this.withCopies(wire.fieldOf(index, blockOf(span, wire, index)), span.field(index));
        into.set(field.subarray(skip, skip + end - at), at);
      } else {
        const start = index * wire.blockBytes + skip;
        into.set(span.data(start, start + end - at), at);
        for (const ended of this.blocksEnding(start, end - at))
          this.check(memory, ended, span, span.field(ended), onMismatch);
      }
    }
    return true;
  }

  /** Checks the fields of the wire, and makes those in memory. False if memory has gone. */
  write(offset: number, from: Uint8Array, onMismatch: OnMismatch): boolean {
    const { memory, wire, copyMask } = this.signature;
    const span = this.load(offset, from.length);
    if (!span) return false;
    for (const { index, isField, skip, at, end } of piecesOf(wire, offset, from.length)) {
      if (isField) {
        const field = this.joinField(index, skip, from.subarray(at, end));
        if (field) this.check(wire, index, span, field, onMismatch);
        if (field && copyMask) span.change(span.field(index), this.withCopies(span.field(index), field));
      } else {
        const start = index * wire.blockBytes + skip;
        span.setData(start, from.subarray(at, end));
        for (const ended of this.blocksEnding(start, end - at))
          span.change(span.field(ended), memory.fieldOf(ended, blockOf(span, memory, ended)));
      }
    }
    return span.storeChanges();
  }

  /** From the start of the blocks, of either domain, that a range of the wire begins in. */
  private load(offset: number, length: number): Span | undefined {
    const { memory, wire } = this.signature;
    if (offset + length > this.length) return undefined;
    const ofWire = Math.floor(offset / wire.stride) * wire.blockBytes;
    const span = new Span(this.layout, memory, ofWire - (ofWire % memory.blockBytes), wire.dataBefore(offset + length));
    return span.load() ? span : undefined;
  }

  /** The protected blocks of memory whose last byte is within a range of data. */
  private *blocksEnding(start: number, length: number): Generator<number> {
    const { blockBytes, protection } = this.signature.memory;
    if (!protection) return;
    for (let index = Math.floor(start / blockBytes); (index + 1) * blockBytes <= start + length; index++) yield index;
  }

  /** The whole field, once its last byte has come. */
  private joinField(index: number, skip: number, part: Uint8Array): Uint8Array | undefined {
    const { cutFields } = this;
    const head = skip === 0 ? new Uint8Array() : cutFields.get(index);
    cutFields.delete(index);
    if (head?.length !== skip) return undefined;
    const field = Buffer.concat([head, part]);
    if (field.length === this.signature.wire.fieldBytes) return field;
    if (cutFields.size === MOST_CUT_FIELDS) cutFields.delete(cutFields.keys().next().value as number);
    cutFields.set(index, field);
    return undefined;
  }

  private withCopies(made: Uint8Array, given: Uint8Array): Uint8Array {
    return made.map((byte, at) => (isInMask(this.signature.copyMask, at) ? given[at] : byte));
  }

  private check(domain: Domain, index: number, span: Span, found: Uint8Array, onMismatch: OnMismatch): void {
    const { memory, checkMask } = this.signature;
    if (checkMask === 0) return;
    const wanted = domain.fieldOf(index, blockOf(span, domain, index));
    const part = domain.findMismatch(found, wanted, checkMask);
    const offset = (index + 1) * domain.stride - 1;
    if (part) onMismatch({ part, isInMemory: domain === memory, found: Uint8Array.from(found), wanted, offset });
  }
}
