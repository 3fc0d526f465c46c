import { invalid } from '../../model/errors.js';
import { attributesOf, encodeAttribute } from '../../os/netlink-attributes.js';
import type { Attr } from './abi.js';

export const byte = (type: Attr, value: number): Buffer => encodeAttribute(type, Uint8Array.of(value));
export const text = (type: Attr, value: string): Buffer => encodeAttribute(type, Buffer.from(`${value}\0`));
export const nest = (type: number, parts: readonly Buffer[]): Buffer => encodeAttribute(type, Buffer.concat(parts));

export const word = (type: Attr, value: number): Buffer =>
  encodeAttribute(type, Buffer.from(Uint32Array.of(value).buffer));

export const long = (type: Attr, value: number | bigint): Buffer =>
  encodeAttribute(type, Buffer.from(BigUint64Array.of(BigInt(value)).buffer));

/** Those of a request. */
export class Attributes {
  private readonly values: ReadonlyMap<number, Buffer>;

  constructor(data: Buffer) {
    this.values = attributesOf(data);
  }

  has(type: Attr): boolean {
    return this.values.has(type);
  }

  word(type: Attr): number {
    const value = this.required(type);
    if (value.length < 4) throw invalid(`attribute ${type} of the netlink request needs 4 bytes`);
    return value.readUInt32LE();
  }

  text(type: Attr): string {
    const value = this.required(type);
    if (!value.includes(0)) throw invalid(`attribute ${type} of the netlink request does not end with a zero`);
    return value.toString('utf8', 0, value.indexOf(0));
  }

  private required(type: Attr): Buffer {
    const value = this.values.get(type);
    if (!value) throw invalid(`the netlink request lacks attribute ${type}`);
    return value;
  }
}
