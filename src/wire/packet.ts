import { DEFAULT_PKEY } from '../model/attributes.js';
import { Extents } from '../model/extents.js';
import { Gid } from '../model/gid.js';
import { copyMarking, DEFAULT_HOP_LIMIT } from '../model/marking.js';
import { KeyedAddress, Word64 } from '../model/work.js';
import { type PacketKind, Service, TRAITS } from './opcodes.js';

/**
 * A RoCEv2 packet, decoded. Its `traits` say which of the fields below the BTH's mean anything.
 *
 * With a `count` above 1 it is a burst: so many packets of one message, as if they were one long packet. It has the PSN
 * of the first and the flags of the last. A route carries it whole if it can, and else has the `Segmenter` cut it.
 */
export class Packet {
  count = 1;
  /** Of a burst: the payload of each packet but the last. */
  mtu = 0;

  source = Gid.ZERO;
  destination = Gid.ZERO;
  flowInfo = 0;
  hopLimit = DEFAULT_HOP_LIMIT;

  opcode = 0;
  traits = 0;
  solicited = false;
  migrated = false;
  pkey = DEFAULT_PKEY;
  qpn = 0;
  ackRequest = false;
  /** In the BTH's last reserved bits, from a sanitized run: how many other reads and atomics may be in flight. */
  otherReads = 0;
  psn = 0;

  qkey = 0;
  sourceQpn = 0;

  remoteSrq = 0;

  readonly accessKey = new Word64();
  nonce = 0;
  episode = 0;
  /** The first PSN of the episode. */
  episodePsn = 0;

  /** SRD: the sender will never again send a PSN of this flow before this one. */
  oldestPsn = 0;
  /** SRD: where a write's payload lies in its message, and the size of the packets that a read asks for. */
  offset = 0;
  readMtu = 0;

  readonly remote = new KeyedAddress();
  /** The length of the whole write, read or flush. */
  remoteLength = 0;
  readonly swapOrAdd = new Word64();
  readonly compare = new Word64();

  syndrome = 0;
  msn = 0;
  /** What an atomic found in memory. */
  readonly original = new Word64();

  /** Immediate data, the key to invalidate, or the mode of a flush. */
  immediate = 0;

  /** The payload stays where it is: in registered memory before it is sent, in a link's buffer after. */
  readonly payload = new Extents();
  payloadLength = 0;

  get kind(): PacketKind {
    return this.opcode & ~Service.Mask;
  }

  /** Makes this an empty packet with no flag set. */
  begin(opcode: number, qpn: number, psn: number): void {
    this.count = 1;
    this.opcode = opcode;
    this.traits = TRAITS[opcode];
    this.qpn = qpn;
    this.psn = psn;
    this.solicited = false;
    this.ackRequest = false;
    this.otherReads = 0;
    this.payload.clear();
    this.payloadLength = 0;
  }

  /** Those that the packets of one send, write or read response have in common. */
  copyHeaders(other: Packet): void {
    this.source = other.source;
    this.destination = other.destination;
    copyMarking(other, this);
    this.migrated = other.migrated;
    this.pkey = other.pkey;
    this.qkey = other.qkey;
    this.sourceQpn = other.sourceQpn;
    this.remoteSrq = other.remoteSrq;
    this.accessKey.copy(other.accessKey);
    this.nonce = other.nonce;
    this.episode = other.episode;
    this.episodePsn = other.episodePsn;
    this.oldestPsn = other.oldestPsn;
    this.readMtu = other.readMtu;
    this.remote.setPast(other.remote, 0);
    this.remoteLength = other.remoteLength;
    this.syndrome = other.syndrome;
    this.msn = other.msn;
    this.immediate = other.immediate;
  }
}
