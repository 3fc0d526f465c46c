import { invalid, VerbsError } from '../../model/errors.js';
import { hex } from '../../model/text.js';
import type { Verb } from '../../nic/faults/verbs.js';
import { pointer, type ValuesOf } from '../../os/struct.js';
import type { Call } from '../call.js';
import { ProbeRefusal } from '../call.js';
import { IOCTL_ATTRIBUTE, IOCTL_HEADER } from './abi.js';
import { NO_BUFFER, type UserBuffer } from './command.js';
import type { Context } from './context.js';

const MANDATORY = 1;
const VALID_OUTPUT = 2;
const LONGEST_IOCTL = 4096;

/** The provider's own input and output, which any method may carry. */
export const PROVIDER_IN = 0x1000;
export const PROVIDER_OUT = 0x1001;

/** By object, the methods for which libibverbs falls back on a `write` command: those that make or destroy, mostly. */
const WITH_FALLBACK = [[2], [0], [], [0, 1], [0, 1], [0, 1], [0], [1, 5], [0], [0], [0], [0], [0, 1]];

/** What a device lacks that has not a method, by object and method or by object alone. */
const LACKS: Record<string, string> = {
  '0 4': 'way to import a context',
  '7 0': 'device memory',
  '7 3': 'way to import a region',
  '7 4': 'dma-buf regions',
  13: 'flow actions',
  14: 'such device memory',
  15: 'counter objects',
  17: 'DMA handles',
};

/** Numbers from here on are a vendor's own. */
const VENDOR_IDS = 0x1000;

export const enum ObjectId {
  Device = 0,
  Pd = 1,
  Cq = 3,
  Qp = 4,
  Srq = 5,
  Region = 7,
  Flow = 9,
  Wq = 12,
  DeviceMemory = 14,
  AsyncEvent = 16,
}

export interface Method<On = Context> {
  readonly object: number;
  readonly method: number;
  /** The attributes that it knows: those below a count, or a list. */
  readonly attributes: number | readonly number[];
  /** What a fault rule calls it. A family's own are all `vendor` or `vendor_destroy`. */
  readonly verb?: Verb;
  /** It works even once the device has gone. */
  readonly isDestroy?: boolean;
  run(on: On, ioctl: Ioctl): void;
}

const word = (value: number): Uint8Array => new Uint8Array(Uint32Array.of(value).buffer);

type Attribute = ValuesOf<typeof IOCTL_ATTRIBUTE> & { readonly address: number };

/** A call in the ioctl ABI: a method of an object, with numbered attributes. */
export class Ioctl {
  private readonly object: number;
  private readonly method: number;
  private readonly attributes = new Map<number, Attribute>();

  constructor(
    readonly call: Call,
    address: number,
  ) {
    const { memory } = call.client;
    const header = IOCTL_HEADER.read(memory.read(address, IOCTL_HEADER.size));
    const listBytes = header.num_attrs * IOCTL_ATTRIBUTE.size;
    if (header.length !== IOCTL_HEADER.size + listBytes || header.length > LONGEST_IOCTL)
      throw invalid('the length is wrong');
    if (header.reserved1 !== 0n || header.reserved2 !== 0)
      throw new VerbsError('EPROTONOSUPPORT', "the header's reserved fields are set");
    this.object = header.object_id;
    this.method = header.method_id;
    const list = memory.read(address + IOCTL_HEADER.size, listBytes);
    for (let at = 0; at < listBytes; at += IOCTL_ATTRIBUTE.size) {
      const attribute = Object.assign(IOCTL_ATTRIBUTE.read(list, at), { address: address + IOCTL_HEADER.size + at });
      if (this.attributes.has(attribute.attr_id)) throw invalid(`attribute ${attribute.attr_id} comes twice`);
      this.attributes.set(attribute.attr_id, attribute);
    }
  }

  find<On>(methods: readonly Method<On>[]): Method<On> | undefined {
    const found = methods.find(({ object, method }) => object === this.object && method === this.method);
    if (found) this.checkKnown(found.attributes);
    return found;
  }

  /** The refusal of a method that was not found. */
  unknown(): VerbsError {
    const { object, method, name } = this;
    const ofVendor = Math.max(object, method) >= VENDOR_IDS ? `such direct verb (${name})` : name;
    const what = LACKS[`${object} ${method}`] ?? LACKS[object] ?? ofVendor;
    const Refusal = WITH_FALLBACK[object]?.includes(method) ? ProbeRefusal : VerbsError;
    return new Refusal('EPROTONOSUPPORT', `the device has no ${what}`);
  }

  has(id: number): boolean {
    return this.attributes.has(id);
  }

  /** Up to eight bytes stand in the attribute itself. It is empty if it was not given. */
  input(id: number): Buffer {
    const attribute = this.attributes.get(id);
    if (!attribute) return Buffer.alloc(0);
    const { data, len } = attribute;
    return len <= data.length ? data.subarray(0, len) : this.call.client.memory.read(pointer.read(data, 0), len);
  }

  /** A constant, a handle or flags. */
  number(id: number): number {
    const { data, len } = this.required(id);
    return len === 4 ? data.readUInt32LE() : pointer.read(data, 0);
  }

  outputBuffer(id: number): UserBuffer {
    const attribute = this.attributes.get(id);
    return attribute ? { address: pointer.read(attribute.data, 0), length: attribute.len } : NO_BUFFER;
  }

  /** Fills an output that was asked for, with zeros after `data`. */
  output(id: number, data: Uint8Array): void {
    const attribute = this.attributes.get(id);
    if (!attribute) return;
    const { memory } = this.call.client;
    memory.write(this.outputBuffer(id).address, Buffer.concat([data], attribute.len));
    memory.write(attribute.address + IOCTL_ATTRIBUTE.offsets.flags, Uint8Array.of(attribute.flags | VALID_OUTPUT));
  }

  outputNumber(id: number, value: number): void {
    this.output(id, word(value));
  }

  /** The handle of a new object goes into the attribute itself. */
  outputHandle(id: number, handle: number): void {
    this.call.client.memory.write(this.descriptorAddress(id), word(handle));
  }

  /** Where the number of a new descriptor goes. */
  descriptorAddress(id: number): number {
    return this.required(id).address + IOCTL_ATTRIBUTE.offsets.data;
  }

  private get name(): string {
    return `method ${hex(this.method)} of object ${hex(this.object)}`;
  }

  private checkKnown(known: Method['attributes']): void {
    for (const { attr_id: id, flags } of this.attributes.values()) {
      const isKnown = typeof known === 'number' ? id < known : known.includes(id);
      if (flags & MANDATORY && !isKnown && id !== PROVIDER_IN && id !== PROVIDER_OUT)
        throw new VerbsError('EPROTONOSUPPORT', `the device has no attribute ${id} in ${this.name}`);
    }
  }

  private required(id: number): Attribute {
    const attribute = this.attributes.get(id);
    if (!attribute) throw invalid(`attribute ${id} is missing`);
    return attribute;
  }
}
