import { checkRange, invalid, quote } from '../model/errors.js';
import { Word64 } from '../model/work.js';
import { setWord } from './arguments.js';

/** What a peer needs to reach memory. */
export interface Remote {
  readonly address: bigint;
  readonly rkey: number;
  /** If it is given, a request that goes past it is refused before it can end the connection. */
  readonly length?: number;
}

export interface RemoteJson {
  /** In hexadecimal, since JSON has no 64-bit integers. */
  readonly address: string;
  readonly rkey: number;
  readonly length: number;
}

const INTEGER = /^\s*(0x[0-9a-f]{1,16}|[0-9]{1,20})\s*$/i;

/** A `Remote` that travels as bytes or as JSON. */
export class RemoteRange implements Remote {
  /** The address (8), the key (4) and the length (8), each big-endian. */
  static readonly BYTES = 20;

  readonly address: bigint;
  readonly rkey: number;
  readonly length: number;

  /** `length` bytes of a peer's memory from `address` on, under the key `rkey`. */
  constructor(address: bigint, rkey: number, length: number) {
    setWord('address', address, new Word64());
    this.address = BigInt(address);
    this.rkey = checkRange('rkey', rkey, 0, 0xffffffff);
    this.length = checkRange('length', length, 0, Number.MAX_SAFE_INTEGER);
  }

  /**
   * Reads what `toBytes` or `toJSON` made, or a structured clone. Bytes that follow, such as the padding of private
   * data, are ignored.
   */
  static from(source: Uint8Array | RemoteJson | Required<Remote>): RemoteRange {
    if (typeof source !== 'object' || source === null) {
      throw invalid(`a remote range is read from bytes, or from address, rkey and length, not from ${quote(source)}`);
    }
    const { address, rkey, length } = source instanceof Uint8Array ? fieldsOf(source) : source;
    const isWritten = typeof address === 'string' && INTEGER.test(address);
    return new RemoteRange(isWritten ? BigInt(address) : (address as bigint), rkey, length);
  }

  /** From `start` up to `end`, which default to the whole. A range that does not fit is refused, not cut. */
  slice(start = 0, end = this.length): RemoteRange {
    checkRange('the start of a slice', start, 0, this.length);
    checkRange('the end of a slice', end, start, this.length);
    return new RemoteRange(this.address + BigInt(start), this.rkey, end - start);
  }

  /** `RemoteRange.BYTES` bytes, for private data or a message. */
  toBytes(): Buffer {
    const bytes = Buffer.alloc(RemoteRange.BYTES);
    bytes.writeBigUInt64BE(this.address, 0);
    bytes.writeUInt32BE(this.rkey, 8);
    bytes.writeBigUInt64BE(BigInt(this.length), 12);
    return bytes;
  }

  /** What `JSON.stringify` writes, and `RemoteRange.from` reads. */
  toJSON(): RemoteJson {
    return { address: `0x${this.address.toString(16)}`, rkey: this.rkey, length: this.length };
  }
}

function fieldsOf({ buffer, byteOffset, length }: Uint8Array): Required<Remote> {
  if (length < RemoteRange.BYTES) throw invalid(`a remote range takes ${RemoteRange.BYTES} bytes, not ${length}`);
  const view = new DataView(buffer, byteOffset, length);
  return { address: view.getBigUint64(0), rkey: view.getUint32(8), length: Number(view.getBigUint64(12)) };
}
