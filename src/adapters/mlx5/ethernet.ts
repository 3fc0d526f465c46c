/** What raw Ethernet adds to send entries and to completions. */
import { SendFlag } from '../../model/codes.js';
import type { FrameReport } from '../../model/frame-flags.js';
import { CqeAt, EthernetAt, EthernetChecksum } from './layout.js';

/** The `SendFlag`s that an Ethernet segment asks for. */
export function checksumsWanted(view: DataView, at: number): number {
  const wanted = view.getUint8(at + EthernetAt.Checksums);
  return (
    (wanted & EthernetChecksum.L3 ? SendFlag.IpChecksum : 0) |
    (wanted & EthernetChecksum.L4 ? SendFlag.TransportChecksum : 0)
  );
}

export function writeFrameReport(view: DataView, at: number, { frameFlags, hash, flowTag }: FrameReport): void {
  view.setInt32(at + CqeAt.Hash, hash);
  view.setUint16(at + CqeAt.PacketFlags, frameFlags);
  view.setInt32(at + CqeAt.Qpn, flowTag);
}
