/** Matching a frame against the specifications of `ibv_create_flow`. */
import { invalid } from '../../model/errors.js';
import { FrameFlag } from '../../model/frame-flags.js';
import { EtherType } from '../../wire/ethernet.js';
import { type FrameHeaders, Protocol } from '../../wire/frame-headers.js';
import { type EthernetFrame, isTcp, isUdp } from './frame.js';

export type Layer = 'ethernet' | 'ipv4' | 'ipv6' | 'tcp' | 'udp' | 'vxlan';

/** `value` and `mask` lie as the layer's `ibv_flow_*_filter` does. Fields that are left off the end match anything. */
export interface FlowSpec {
  readonly layer: Layer;
  /** It applies to the frame within a VXLAN tunnel. */
  readonly isInner?: boolean;
  /** Of Ethernet: whether the frame must have a VLAN tag, or must have none. */
  readonly isTagged?: boolean;
  readonly value: Uint8Array;
  readonly mask: Uint8Array;
}

interface Filter {
  readonly words: number;
  /** Specifications of one level exclude each other. */
  readonly level: number;
  /** Writes the filter that this frame alone would pass. False if it has no such header. */
  read(headers: FrameHeaders, into: Int32Array, frame: EthernetFrame): boolean;
}

function copyWords(view: DataView, at: number, count: number, into: Int32Array): void {
  for (let word = 0; word < count; word++) into[word] = view.getInt32(at + 4 * word);
}

/** A filter has the destination first. */
function readPorts({ view, portsAt }: FrameHeaders, into: Int32Array): true {
  into[0] = (view.getUint16(portsAt + 2) << 16) | view.getUint16(portsAt);
  return true;
}

const FILTERS: Record<Layer, Filter> = {
  ethernet: {
    words: 4,
    level: 2,
    read({ view, start, etherType, vlan }, into) {
      copyWords(view, start, 3, into);
      into[3] = (etherType << 16) | (vlan & 0xffff);
      return true;
    },
  },
  ipv4: {
    words: 3,
    level: 3,
    read({ view, flags, ipAt, addressesAt, protocol }, into) {
      if (!(flags & FrameFlag.Ipv4)) return false;
      copyWords(view, addressesAt, 2, into);
      const service = view.getUint8(ipAt + 1);
      const timeToLive = view.getUint8(ipAt + 8);
      into[2] = (protocol << 24) | (service << 16) | (timeToLive << 8) | (view.getUint8(ipAt + 6) >> 5);
      return true;
    },
  },
  ipv6: {
    words: 10,
    level: 3,
    read({ view, flags, ipAt, addressesAt, protocol }, into) {
      if (!(flags & FrameFlag.Ipv6)) return false;
      copyWords(view, addressesAt, 8, into);
      const classAndLabel = view.getInt32(ipAt);
      into[8] = classAndLabel & 0xfffff;
      into[9] = (protocol << 24) | ((classAndLabel >> 4) & 0xff0000) | (view.getUint8(ipAt + 7) << 8);
      return true;
    },
  },
  tcp: { words: 1, level: 4, read: (headers, into) => isTcp(headers) && readPorts(headers, into) },
  udp: { words: 1, level: 4, read: (headers, into) => isUdp(headers) && readPorts(headers, into) },
  vxlan: {
    words: 1,
    level: 5,
    read(_headers, into, { tunnelId }) {
      into[0] = tunnelId;
      return tunnelId >= 0;
    },
  },
};

const found = new Int32Array(FILTERS.ipv6.words);

function wordsOf(bytes: Uint8Array, count: number): Int32Array {
  const padded = Buffer.alloc(4 * count);
  padded.set(bytes.subarray(0, padded.length));
  return Int32Array.from({ length: count }, (_, word) => padded.readInt32BE(4 * word));
}

export class Match {
  readonly layer: Layer;
  readonly isInner: boolean;
  readonly mask: Int32Array;
  readonly value: Int32Array;
  readonly isTagged: boolean | undefined;
  private readonly filter: Filter;

  constructor({ layer, isInner = false, isTagged, value, mask }: FlowSpec) {
    this.layer = layer;
    this.isInner = isInner;
    this.filter = FILTERS[layer];
    this.mask = wordsOf(mask, this.filter.words);
    this.value = wordsOf(value, this.filter.words).map((word, index) => word & this.mask[index]);
    this.isTagged = isTagged ?? (layer === 'ethernet' && this.mask[3] & 0xffff ? true : undefined);
  }

  test(frame: EthernetFrame): boolean {
    const { mask, value } = this;
    const headers = frame.headers(this.isInner);
    if (!headers || this.isTagged === headers.vlan < 0 || !this.filter.read(headers, found, frame)) return false;
    for (let word = 0; word < mask.length; word++) if ((found[word] & mask[word]) !== value[word]) return false;
    return true;
  }

  /** Whether a frame that passes `next`, of the same level or a higher one, could pass this too. */
  admits(next: Match): boolean {
    const rise = next.filter.level - this.filter.level;
    if (next.isInner !== this.isInner || rise < 0 || rise > 1) return true;
    if (rise === 0) return next.layer === this.layer;
    const allows = (word: number, shift: number, wanted: number): boolean =>
      (wanted & (this.mask[word] >>> shift)) === this.value[word] >>> shift;
    if (this.layer === 'ethernet') return allows(3, 16, next.layer === 'ipv4' ? EtherType.Ipv4 : EtherType.Ipv6);
    if (next.layer === 'vxlan') return this.layer === 'udp';
    return allows(this.mask.length - 1, 24, next.layer === 'tcp' ? Protocol.Tcp : Protocol.Udp);
  }
}

export function compileSpecs(specs: readonly FlowSpec[]): Match[] {
  const matches = specs.map((spec) => new Match(spec));
  for (const match of matches) {
    const other = matches.find((next) => !match.admits(next));
    if (other) throw invalid(`no frame can match both the flow's ${match.layer} and its ${other.layer} specification`);
  }
  return matches;
}
