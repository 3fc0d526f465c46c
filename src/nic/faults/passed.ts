import { Trait } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';

/** More than all links of a run hold at a time. */
const REMEMBERED = 65_536;

function keyOf({ source, destination, qpn, psn, opcode, traits, sourceQpn }: Packet): string {
  return `${source} ${destination} ${qpn} ${psn} ${opcode} ${traits & (Trait.Deth | Trait.SrdEth) ? sourceQpn : 0}`;
}

/**
 * The latest packets that have left one device of a run for another. They take a real link, which carries no mark, and
 * must not pass the run's rules and its capture a second time on arrival.
 */
export class PassedPackets {
  private newer = new Set<string>();
  private older = new Set<string>();

  add(packet: Packet): void {
    if (this.newer.size === REMEMBERED) [this.older, this.newer] = [this.newer, new Set()];
    this.newer.add(keyOf(packet));
  }

  has(packet: Packet): boolean {
    if (this.newer.size === 0) return false;
    const key = keyOf(packet);
    return this.newer.has(key) || this.older.has(key);
  }
}
