import { NumberTable } from '../../model/collections.js';
import { VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { NO_ADDRESS_HANDLE } from './layout.js';

/** All numbers of 16 bits but the one that means none. */
export const MAX_PEERS = NO_ADDRESS_HANDLE;

interface Peer {
  readonly address: Gid;
  number: number;
  handles: number;
}

/** The numbers of one protection domain's address handles. Those for one address share one, by which a receive names its sender. */
export class AddressHandleNumbers {
  private readonly byNumber = new NumberTable<Peer>(0, MAX_PEERS - 1);
  private readonly byAddress = new Map<string, Peer>();

  checkRoom(): void {
    if (this.byAddress.size === MAX_PEERS)
      throw new VerbsError('ENOMEM', `the protection domain already has address handles for ${MAX_PEERS} addresses`);
  }

  /** Returns the handle's number. */
  add(address: Gid): number {
    const peer = this.byAddress.get(address.toString()) ?? { address, number: 0, handles: 0 };
    if (peer.handles++ === 0) peer.number = this.byNumber.add(peer);
    this.byAddress.set(address.toString(), peer);
    return peer.number;
  }

  remove(address: Gid): void {
    const peer = this.byAddress.get(address.toString()) as Peer;
    if (--peer.handles > 0) return;
    this.byAddress.delete(address.toString());
    this.byNumber.delete(peer.number);
  }

  addressOf(number: number): Gid | undefined {
    return this.byNumber.get(number)?.address;
  }

  numberOf(address: Gid): number {
    return this.byAddress.get(address.toString())?.number ?? NO_ADDRESS_HANDLE;
  }
}
