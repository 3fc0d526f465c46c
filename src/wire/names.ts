import { isAck, isRnr } from './aeth.js';
import { GSI_QPN } from './cm.js';
import { PacketKind, Trait } from './opcodes.js';
import type { Packet } from './packet.js';

/** What a packet is, whatever its transport and its place in its message. */
export const PACKET_NAMES = [
  'send',
  'write',
  'read',
  'read_response',
  'atomic',
  'atomic_ack',
  'flush',
  'ack',
  'nak',
  'rnr',
  'cm',
] as const;
export type PacketName = (typeof PACKET_NAMES)[number];

export function nameOf({ kind, traits, syndrome, qpn }: Packet): PacketName {
  if (traits & Trait.Send) return qpn === GSI_QPN ? 'cm' : 'send';
  if (traits & Trait.Write) return 'write';
  if (kind === PacketKind.Acknowledge) return isAck(syndrome) ? 'ack' : isRnr(syndrome) ? 'rnr' : 'nak';
  if (traits & Trait.Response) return kind === PacketKind.AtomicAcknowledge ? 'atomic_ack' : 'read_response';
  if (kind === PacketKind.ReadRequest) return 'read';
  return kind === PacketKind.Flush ? 'flush' : 'atomic';
}
