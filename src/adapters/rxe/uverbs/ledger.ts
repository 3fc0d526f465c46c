/** The start of a context's shared memory lists its queue pairs' rings, for whoever outlives the daemon. */
import { readSync, writeSync } from 'node:fs';
import { DOORBELL_SLOTS } from '../../../host/shim-protocol.js';
import { type GivensOf, pointer, Struct, u32, type ValuesOf } from '../../../os/struct.js';

/** Each ring is given by its offset in the same memory. A QPN of 0 marks a free slot. */
const ENTRY = new Struct('', { qpn: u32, sends: pointer, receives: pointer, sendCq: pointer, receiveCq: pointer });

export const LEDGER_BYTES = DOORBELL_SLOTS * ENTRY.size;

export type LedgerEntry = ValuesOf<typeof ENTRY>;

export function writeLedger(fd: number, slot: number, entry: GivensOf<typeof ENTRY>): void {
  writeSync(fd, ENTRY.encode(entry), 0, ENTRY.size, slot * ENTRY.size);
}

export function readLedger(fd: number): LedgerEntry[] {
  const ledger = Buffer.alloc(LEDGER_BYTES);
  readSync(fd, ledger, 0, LEDGER_BYTES, 0);
  const entries: LedgerEntry[] = [];
  for (let at = 0; at < LEDGER_BYTES; at += ENTRY.size)
    if (ledger.readUInt32LE(at) !== 0) entries.push(ENTRY.read(ledger, at));
  return entries;
}
