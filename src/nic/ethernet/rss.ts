/** Receive-side scaling: a Toeplitz hash of addresses and ports picks one of a table of queues. */
import { invalid, VerbsError } from '../../model/errors.js';
import { FrameFlag } from '../../model/frame-flags.js';
import { type Quota, Resource } from '../resources.js';
import { type EthernetFrame, isTcp, isUdp } from './frame.js';
import type { RawQueuePair } from './raw-queue-pair.js';

/** As in `enum ibv_rx_hash_fields`. Each source has its destination in the next bit. */
export const enum HashField {
  Ipv4Source = 0x01,
  Ipv4 = 0x03,
  Ipv6Source = 0x04,
  Ipv6 = 0x0c,
  TcpSource = 0x10,
  Tcp = 0x30,
  UdpSource = 0x40,
  Udp = 0xc0,
  All = 0xff,
  Inner = 0x80000000,
}

/** The one `ibv_rx_hash_function_flags`. */
export const TOEPLITZ = 1;
export const HASH_KEY_BYTES = 40;
export const MAX_TABLE_ENTRIES = 2048;

/** Two IPv6 addresses and two ports. */
const MAX_INPUT_BYTES = 36;

/** Each set bit of the input adds the 32 bits of the key that start at its own position. This has them byte by byte. */
function tabulate(key: Uint8Array): Int32Array {
  const table = new Int32Array(256 * MAX_INPUT_BYTES);
  const view = new DataView(key.buffer, key.byteOffset, key.length);
  for (let position = 0; position < MAX_INPUT_BYTES; position++) {
    const row = 256 * position;
    for (let byte = 1; byte < 256; byte++) {
      const bit = Math.clz32(byte & -byte) - 24;
      const window = (view.getInt32(position) << bit) | (key[position + 4] >> (8 - bit));
      table[row + byte] = table[row + (byte & (byte - 1))] ^ window;
    }
  }
  return table;
}

export class IndirectionTable extends Resource {
  constructor(
    quota: Quota,
    readonly queues: readonly RawQueuePair[],
  ) {
    const { length } = queues;
    if (length < 1 || length > MAX_TABLE_ENTRIES || length & (length - 1)) {
      throw invalid(`an indirection table has ${length} entries; it needs a power of two up to ${MAX_TABLE_ENTRIES}`);
    }
    super(quota, queues);
  }
}

export class Rss {
  private readonly terms: Int32Array;
  private sum = 0;
  private row = 0;

  constructor(
    readonly table: IndirectionTable,
    key: Uint8Array,
    private readonly fields: number,
  ) {
    if (fields & ~(HashField.All | HashField.Inner) || fields >= 2 ** 32) {
      throw new VerbsError('EOPNOTSUPP', 'the device hashes only IP addresses and the ports of TCP and UDP');
    }
    if (key.length !== HASH_KEY_BYTES) throw invalid(`the hash key has ${key.length} bytes, not ${HASH_KEY_BYTES}`);
    if ((fields & HashField.Ipv4 && fields & HashField.Ipv6) || (fields & HashField.Tcp && fields & HashField.Udp)) {
      throw invalid('one queue pair can hash IPv4 or IPv6, and TCP or UDP, but not both');
    }
    this.terms = tabulate(key);
  }

  /** Fields that the frame lacks are left out, so one that has none of them gives 0. */
  hash(frame: EthernetFrame): number {
    const { fields } = this;
    const headers = frame.headers((fields & HashField.Inner) !== 0);
    if (!headers) return 0;
    const { view, flags, addressesAt, portsAt } = headers;
    this.sum = 0;
    this.row = 0;
    if (flags & FrameFlag.Ipv4) this.addPair(HashField.Ipv4Source, view, addressesAt, 4);
    else if (flags & FrameFlag.Ipv6) this.addPair(HashField.Ipv6Source, view, addressesAt, 16);
    if (isTcp(headers)) this.addPair(HashField.TcpSource, view, portsAt, 2);
    else if (isUdp(headers)) this.addPair(HashField.UdpSource, view, portsAt, 2);
    return this.sum;
  }

  queueFor(hash: number): RawQueuePair {
    const { queues } = this.table;
    return queues[hash & (queues.length - 1)];
  }

  private addPair(source: HashField, view: DataView, start: number, bytes: number): void {
    const end = start + (this.fields & (source << 1) ? 2 * bytes : bytes);
    for (let at = this.fields & source ? start : start + bytes; at < end; at++, this.row += 256) {
      this.sum ^= this.terms[this.row + view.getUint8(at)];
    }
  }
}
