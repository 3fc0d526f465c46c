/**
 * Work requests and completions, as records that are filled in again and again. A 64-bit value is two signed 32-bit
 * halves, and a key is signed too: V8 would allocate for any other integer.
 */

import { CompletionOpcode, Opcode, Status, StatusDetail } from './codes.js';
import type { Gid } from './gid.js';
import { LIMITS } from './limits.js';
import type { Remapping } from './mapping.js';
import { copyMarking, type Marking, UNMARKED } from './marking.js';
import type { Stack } from './stack.js';

export const TWO_TO_32 = 2 ** 32;

/** For a byte order that is not a constant: V8 calls a `DataView` method with one, where it would inline it. */
export const getWord32 = (view: DataView, at: number, littleEndian: boolean): number =>
  littleEndian ? view.getInt32(at, true) : view.getInt32(at);

export function setWord32(view: DataView, at: number, value: number, littleEndian: boolean): void {
  if (littleEndian) view.setInt32(at, value, true);
  else view.setInt32(at, value);
}

export class Word64 {
  high = 0;
  low = 0;

  set(high: number, low: number): void {
    this.high = high;
    this.low = low;
  }

  copy(other: Word64): void {
    this.high = other.high;
    this.low = other.low;
  }

  setSum(base: Word64, high: number, low: number): void {
    const carry = (base.low >>> 0) + (low >>> 0) >= TWO_TO_32 ? 1 : 0;
    this.high = (base.high + high + carry) | 0;
    this.low = (base.low + low) | 0;
  }

  /** Takes an integer from 0 to 2^53. */
  setNumber(value: number): void {
    this.high = (value / TWO_TO_32) | 0;
    this.low = value | 0;
  }

  setBigInt(value: bigint): void {
    halves.setBigUint64(0, value, true);
    this.read(halves, 0, true);
  }

  read(view: DataView, at: number, littleEndian: boolean): void {
    this.high = littleEndian ? view.getInt32(at + 4, true) : view.getInt32(at);
    this.low = littleEndian ? view.getInt32(at, true) : view.getInt32(at + 4);
  }

  write(view: DataView, at: number, littleEndian: boolean): void {
    if (littleEndian) {
      view.setInt32(at, this.low, true);
      view.setInt32(at + 4, this.high, true);
    } else {
      view.setInt32(at, this.high);
      view.setInt32(at + 4, this.low);
    }
  }

  equals(other: Word64): boolean {
    return this.high === other.high && this.low === other.low;
  }

  /** Exact up to 2^53. */
  toNumber(): number {
    return (this.high >>> 0) * TWO_TO_32 + (this.low >>> 0);
  }

  toBigInt(): bigint {
    this.write(halves, 0, true);
    return halves.getBigUint64(0, true);
  }
}

const halves = new DataView(new ArrayBuffer(8));

/** A place in registered memory. */
export class KeyedAddress {
  readonly address = new Word64();
  key = 0;

  setPast(other: KeyedAddress, offset: number): void {
    this.address.setSum(other.address, 0, offset);
    this.key = other.key;
  }
}

export class ScatterElement extends KeyedAddress {
  length = 0;
  /** Inline data among pointers: the address is in the device's own process, and there is no key. */
  isInline = false;
}

export class ScatterList {
  readonly elements: ScatterElement[] = [];
  count = 0;
  /** The sum of the lengths, held just above the largest message. */
  length = 0;
  /** The call that posted its request, if the run wants stacks and the program has not written the entry by hand. */
  postedAt: Stack | undefined = undefined;
  /** The sanitizer's record of its request. */
  request: object | undefined = undefined;

  copy(other: ScatterList): void {
    this.clear();
    for (let index = 0; index < other.count; index++) {
      const { length, key, address, isInline } = other.elements[index];
      const element = this.add(length, key);
      element.address.copy(address);
      element.isInline = isInline;
    }
    this.postedAt = other.postedAt;
    this.request = other.request;
  }

  clear(): void {
    this.count = 0;
    this.length = 0;
  }

  /** Adds an element, for the caller to give it an address. */
  add(length: number, key: number): ScatterElement {
    if (this.count === this.elements.length) this.elements.push(new ScatterElement());
    const element = this.elements[this.count++];
    element.length = Math.min(length, LIMITS.maxMessageSize + 1);
    element.key = key;
    element.isInline = false;
    this.length = Math.min(this.length + element.length, LIMITS.maxMessageSize + 1);
    return element;
  }
}

/** The rest of a bind request. Its address and its region's key are the request's `remote`. */
export class WindowBinding {
  windowKey = 0;
  newKey = 0;
  access = 0;
  readonly length = new Word64();

  copy(other: WindowBinding): void {
    this.windowKey = other.windowKey;
    this.newKey = other.newKey;
    this.access = other.access;
    this.length.copy(other.length);
  }
}

export class SendWork {
  readonly id = new Word64();
  opcode = Opcode.Send;
  flags = 0;
  readonly list = new ScatterList();
  /** The bytes of the list or of the inline data; for a flush, of its range. */
  length = 0;
  /** Where a device finds the inline data, in its own process. */
  readonly inlineAddress = new Word64();
  /** Immediate data, the key to invalidate, or `FlushMode` bits. */
  immediate = 0;
  readonly remote = new KeyedAddress();
  readonly compare = new Word64();
  readonly swapOrAdd = new Word64();
  addressHandle = 0;
  /** In the handle's place, for entries that carry the address themselves: what `Port.route` gives for it. */
  destination: Gid | undefined = undefined;
  /** It goes with `destination`. */
  readonly marking: Marking = { ...UNMARKED };
  remoteQpn = 0;
  remoteQkey = 0;
  /** XRC: the number of the peer's shared receive queue. */
  remoteSrq = 0;
  /** DC: the key of the target that `remoteQpn` names. */
  readonly accessKey = new Word64();
  /** DC: an error may fail this stream of requests alone. */
  stream = 0;
  readonly binding = new WindowBinding();
  /** An adapter sets this while its queue has room to spare, so that nobody waits for the slot. */
  hasRoomToSpare = false;
  mapping: Remapping | undefined = undefined;
  /** Of a `Nop`: what its adapter does when its turn has come. It returns why it fails, if it does. */
  effect: (() => string | undefined) | undefined = undefined;
  /** An adapter sets an error here when the entry is malformed, and may say why. */
  status = Status.Success;
  detail = StatusDetail.None;
  cause = '';

  copy(other: SendWork): void {
    this.id.copy(other.id);
    this.opcode = other.opcode;
    this.flags = other.flags;
    this.list.copy(other.list);
    this.length = other.length;
    this.inlineAddress.copy(other.inlineAddress);
    this.immediate = other.immediate;
    this.remote.setPast(other.remote, 0);
    this.compare.copy(other.compare);
    this.swapOrAdd.copy(other.swapOrAdd);
    this.addressHandle = other.addressHandle;
    this.destination = other.destination;
    copyMarking(other.marking, this.marking);
    this.remoteQpn = other.remoteQpn;
    this.remoteQkey = other.remoteQkey;
    this.remoteSrq = other.remoteSrq;
    this.accessKey.copy(other.accessKey);
    this.stream = other.stream;
    this.binding.copy(other.binding);
    this.hasRoomToSpare = other.hasRoomToSpare;
    this.mapping = other.mapping;
    this.effect = other.effect;
    this.status = other.status;
    this.detail = other.detail;
    this.cause = other.cause;
  }
}

export class ReceiveWork {
  readonly id = new Word64();
  readonly list = new ScatterList();
  status = Status.Success;
}

export class WorkCompletion {
  readonly id = new Word64();
  status = Status.Success;
  opcode = CompletionOpcode.Send;
  flags = 0;
  length = 0;
  /** Immediate data, or the key that was invalidated. */
  immediate = 0;
  qpn = 0;
  sourceQpn = 0;
  /** Of an error, in the user's terms, if the device knows it. */
  cause: string | undefined = undefined;

  copy(other: WorkCompletion): void {
    this.id.copy(other.id);
    this.status = other.status;
    this.opcode = other.opcode;
    this.flags = other.flags;
    this.length = other.length;
    this.immediate = other.immediate;
    this.qpn = other.qpn;
    this.sourceQpn = other.sourceQpn;
    this.cause = other.cause;
  }
}
