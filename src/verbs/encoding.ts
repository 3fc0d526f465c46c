/** Turns callers' requests into the provider's records, and refuses what no device would take. */
import type { QpCapacity, QpType } from '../model/attributes.js';
import { Access, Opcode, SendFlag } from '../model/codes.js';
import { checkRange, invalid, quote, VerbsError } from '../model/errors.js';
import type { Feature } from '../model/features.js';
import { ATOMIC_BYTES, isAllowedOn, typesAllowing } from '../model/operations.js';
import type { ScatterList, SendWork, Word64 } from '../model/work.js';
import { AddressHandle } from './address-handle.js';
import { accessBits, checkResource, setWord, signed32, WINDOW_ACCESS } from './arguments.js';
import { IndirectKey } from './indirect-key.js';
import { MemoryWindow, type Region, Slice, spanOf } from './memory.js';
import type { ProtectionDomain } from './protection-domain.js';
import { RemoteRange } from './remote.js';
import type {
  BindRequest,
  DatagramRequest,
  Destination,
  Part,
  RcRequest,
  ReadRequest,
  Source,
  WriteOptions,
} from './requests.js';
import type { Scratch } from './scratch.js';

export type AnyRequest = RcRequest | DatagramRequest;

export const isList = <T>(value: T | readonly T[]): value is readonly T[] => Array.isArray(value);

const partCount = (local: Source | undefined): number => (local === undefined ? 0 : isList(local) ? local.length : 1);
const partAt = (local: Source | undefined, index: number): Part => (isList(local) ? local[index] : (local as Part));

export function encodeList(local: Source | undefined, limitName: string, maxSge: number, list: ScatterList): void {
  const count = partCount(local);
  if (count > maxSge) throw invalid(`local has ${count} elements, but ${limitName} is ${maxSge}`);
  list.clear();
  for (let index = 0; index < count; index++) {
    const part = partAt(local, index);
    if (part instanceof IndirectKey) {
      part.addTo(list);
    } else {
      const span = spanOf(part);
      list.add(span.length, span.region.provider.lkey).address.copy(span.start);
    }
  }
}

/** Says which request of a batch was refused. */
export function refusalAt(index: number, count: number, error: unknown): unknown {
  if (!(error instanceof VerbsError)) return error;
  return new VerbsError(
    error.code,
    count > 1 ? `request ${index} of the batch: ${error.message}` : error.message,
    index,
  );
}

export function checkRequest(request: unknown): void {
  if (typeof request !== 'object' || request === null) throw invalid(`a request is an object, not ${quote(request)}`);
}

const OPCODES = 'send, write, read, compare_and_swap, fetch_and_add, atomic_write, bind, invalidate';

const FEATURE_NEEDED = new Map<Opcode, Feature>([
  [Opcode.SendWithImmediate, 'immediate'],
  [Opcode.WriteWithImmediate, 'immediate'],
  [Opcode.Read, 'read'],
  [Opcode.CompareAndSwap, 'atomic'],
  [Opcode.FetchAndAdd, 'atomic'],
  [Opcode.SendWithInvalidate, 'invalidate'],
  [Opcode.LocalInvalidate, 'invalidate'],
]);

export class SendEncoder {
  /** The default Q_Key. A set top bit should select it, but the kernel's Soft-RoCE sends that bit as it is. */
  ownQkey = 0;
  /** A bit for each opcode that has passed `admit`. */
  private admitted = 0;
  private readonly scratch: Scratch;
  private readonly work: SendWork;

  constructor(
    private readonly pd: ProtectionDomain,
    private readonly type: QpType,
    private readonly capacity: QpCapacity,
  ) {
    this.scratch = pd.device.scratch;
    this.work = this.scratch.send;
  }

  /** Fills the `send` and `inlineParts` of the device's scratch records. */
  encode(request: AnyRequest): void {
    const { work } = this;
    checkRequest(request);
    setWord('id', request.id ?? 0, work.id);
    work.flags = (request.signaled === false ? 0 : SendFlag.Signaled) | (request.fence ? SendFlag.Fence : 0);
    work.immediate = 0;
    work.opcode = this.encodeOperation(request);
    if ((this.admitted & (1 << work.opcode)) === 0) this.admit(work.opcode, request.opcode);
  }

  private admit(opcode: Opcode, name: string): void {
    if (!isAllowedOn(this.type, opcode)) {
      const types = typesAllowing(opcode);
      const what = opcode === Opcode.SendWithInvalidate ? 'send with invalidate' : name;
      throw invalid(`${what} needs a queue pair of type ${types.join(' or ')}, not ${this.type}`);
    }
    const feature = FEATURE_NEEDED.get(opcode);
    if (feature) this.pd.device.checkHas(feature);
    this.admitted |= 1 << opcode;
  }

  private encodeOperation(request: AnyRequest): Opcode {
    const { work } = this;
    switch (request.opcode) {
      case 'send':
        this.encodeData(request.local, request);
        if (this.type === 'ud') this.encodeDestination((request as DatagramRequest).to);
        if (!('invalidate' in request) || request.invalidate === undefined) {
          return request.immediate === undefined ? Opcode.Send : Opcode.SendWithImmediate;
        }
        if (request.immediate !== undefined) throw invalid('a send carries immediate or invalidate, not both');
        work.immediate = signed32('invalidate', request.invalidate);
        return Opcode.SendWithInvalidate;
      case 'write':
        this.encodeData(request.local, request);
        this.encodeRemote(request);
        return request.immediate === undefined ? Opcode.Write : Opcode.WriteWithImmediate;
      case 'read':
        this.encodeElements(request.local);
        this.encodeRemote(request);
        return Opcode.Read;
      case 'compare_and_swap':
        this.encodeElements(request.local);
        this.encodeAtomic(request);
        setOperand('compare', request.compare, work.compare);
        setOperand('swap', request.swap, work.swapOrAdd);
        return Opcode.CompareAndSwap;
      case 'fetch_and_add':
        this.encodeElements(request.local);
        this.encodeAtomic(request);
        setOperand('add', request.add, work.swapOrAdd);
        return Opcode.FetchAndAdd;
      case 'atomic_write':
        this.pd.device.checkHas('atomic_write');
        setOperand('value', request.value, work.swapOrAdd);
        work.swapOrAdd.write(this.scratch.atomicView, 0, true);
        this.encodeInline(this.scratch.atomicValue, true);
        this.encodeAtomic(request);
        return Opcode.AtomicWrite;
      case 'bind':
        this.encodeBind(request);
        return Opcode.BindWindow;
      case 'invalidate':
        this.encodeElements(undefined);
        work.immediate = signed32('rkey', request.rkey);
        return Opcode.LocalInvalidate;
      default:
        throw invalid(`opcode is ${quote((request as AnyRequest).opcode)}; it must be one of ${OPCODES}`);
    }
  }

  private encodeData(local: Source | undefined, options: WriteOptions): void {
    if (options.immediate !== undefined) this.work.immediate = signed32('immediate', options.immediate);
    if (options.solicited) this.work.flags |= SendFlag.Solicited;
    if (options.inline === undefined && local instanceof Slice) this.encodeSlice(spanOf(local));
    else if (options.inline === false || !this.encodeInline(local, options.inline === true)) this.encodeElements(local);
  }

  /** The usual case of `encodeInline`, without its loops. */
  private encodeSlice(slice: Slice): void {
    const { length } = slice;
    if (length === 0 || length > this.capacity.maxInline || slice.region.pd !== this.pd) {
      this.encodeElements(slice);
      return;
    }
    this.scratch.inlineParts[0] = slice.bytes;
    this.work.flags |= SendFlag.Inline;
    this.work.length = length;
  }

  /** False if the data should go as a scatter list instead. */
  private encodeInline(local: Source | undefined, isAsked: boolean): boolean {
    const { maxInline } = this.capacity;
    let isNeeded = isAsked;
    let isOwn = true;
    let length = 0;
    for (let index = 0; index < partCount(local); index++) {
      const part = partAt(local, index);
      if (part instanceof Uint8Array) isNeeded = true;
      else if (part instanceof IndirectKey && !isAsked) return false;
      else if (part instanceof IndirectKey) throw invalid('the bytes of an indirect key cannot go inline');
      else isOwn &&= spanOf(part).region.pd === this.pd;
      length += part.length;
    }
    if (isNeeded && length > maxInline) {
      this.pd.device.checkHas('inline');
      throw invalid(`${length} bytes cannot go inline, since maxInline is ${maxInline}; register them, or raise that`);
    }
    // Inlining must not hide a foreign domain or too many elements, which would fail in a larger request.
    if (!isNeeded && (length > maxInline || maxInline === 0 || !isOwn || partCount(local) > this.capacity.maxSendSge))
      return false;
    for (let index = 0; index < partCount(local); index++) {
      const part = partAt(local, index);
      this.scratch.inlineParts[index] = part instanceof Uint8Array ? part : (part as Region | Slice).span.bytes;
    }
    this.work.flags |= SendFlag.Inline;
    this.work.length = length;
    return true;
  }

  private encodeElements(local: Source | undefined): void {
    encodeList(local, 'maxSendSge', this.capacity.maxSendSge, this.work.list);
    this.work.length = this.work.list.length;
    const { maxMessageSize } = this.pd.device.limits;
    if (this.work.length > maxMessageSize) throw invalid(`a message can have at most ${maxMessageSize} bytes`);
  }

  private encodeDestination(to: Destination): void {
    this.work.addressHandle = checkResource('to.ah', to?.ah, AddressHandle, this.pd.device).number;
    this.work.remoteQpn = checkRange('to.qpn', to.qpn, 0, 0xffffff);
    this.work.remoteQkey = to.qkey === undefined ? this.ownQkey : signed32('to.qkey', to.qkey);
  }

  private encodeBind(request: BindRequest): void {
    const { work } = this;
    const { rkey } = checkResource('window', request.window, MemoryWindow, this.pd.device).remote;
    const span = spanOf(request.local);
    this.encodeElements(undefined);
    work.remote.address.copy(span.start);
    work.remote.key = span.region.provider.lkey;
    work.binding.length.setNumber(span.length);
    work.binding.access = accessBits(request.access, WINDOW_ACCESS);
    work.binding.windowKey = rkey | 0;
    work.binding.newKey = (rkey & ~0xff) | ((rkey + 1) & 0xff);
  }

  /** Call this once the bind in `work` is posted. */
  noteBind({ window, local }: BindRequest): void {
    const address = this.work.binding.access & Access.ZeroBased ? 0n : local.address;
    window.remote = new RemoteRange(address, this.work.binding.newKey >>> 0, local.length);
  }

  private encodeRemote({ remote, remoteOffset = 0 }: Pick<ReadRequest, 'remote' | 'remoteOffset'>): void {
    if (typeof remote !== 'object' || remote === null)
      throw invalid(`remote is ${quote(remote)}; it needs address and rkey`);
    const { address, rkey, length } = remote;
    const { lastRemote, remoteOffset: offset } = this.scratch;
    if (address !== lastRemote.address) {
      setWord('remote.address', address, lastRemote.word);
      lastRemote.address = address;
    }
    // A key from 2^31 up is allocated if it is passed to a function that V8 does not inline.
    this.work.remote.key = typeof rkey === 'number' && rkey >>> 0 === rkey ? rkey | 0 : signed32('remote.rkey', rkey);
    offset.setNumber(checkRange('remoteOffset', remoteOffset, 0, Number.MAX_SAFE_INTEGER));
    this.work.remote.address.setSum(lastRemote.word, offset.high, offset.low);
    if (
      length !== undefined &&
      remoteOffset + this.work.length > checkRange('remote.length', length, 0, Number.MAX_SAFE_INTEGER)
    ) {
      throw invalid(`${this.work.length} bytes at offset ${remoteOffset} go past the remote range of ${length}`);
    }
  }

  private encodeAtomic(request: Pick<ReadRequest, 'remote' | 'remoteOffset'>): void {
    if (this.work.length !== ATOMIC_BYTES)
      throw invalid(`local has ${this.work.length} bytes; an atomic needs ${ATOMIC_BYTES}`);
    this.encodeRemote(request);
    if (this.work.remote.address.low % ATOMIC_BYTES !== 0) {
      throw invalid(`the remote address of an atomic must be a multiple of ${ATOMIC_BYTES}`);
    }
  }
}

const LEAST_OPERAND = -(2n ** 63n);

/** An operand may also be negative, in two's complement. */
function setOperand(name: string, value: bigint, into: Word64): void {
  if (typeof value === 'bigint' && value < 0n && value >= LEAST_OPERAND) into.setBigInt(value);
  else setWord(name, value, into);
}
