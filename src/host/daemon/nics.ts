import { VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { LocalSocket } from '../../os/local-socket.js';
import { socketNameFor } from '../control.js';
import type { Scheduler } from './scheduler.js';
import { ServedNic } from './served-nic.js';

const MAX_NICS = 256;

/** Another daemon serves the address. */
export class AddressTaken extends VerbsError {
  constructor(readonly address: Gid) {
    super('EBUSY', `another daemon serves ${address}`);
  }
}

interface NicsOwner {
  readonly scheduler: Scheduler;
  /** Takes a connection to the socket of `nic`. */
  serve(socket: LocalSocket, nic: ServedNic): void;
  /** Nobody has used it for a while. */
  retire(nic: ServedNic): void;
}

/** A daemon's NICs. Each has a socket that is named for its address, and that name makes the address this daemon's. */
export class Nics {
  /** With the way to give up the socket. */
  private readonly nics = new Map<ServedNic, () => void>();

  constructor(private readonly owner: NicsOwner) {}

  get all(): ServedNic[] {
    return [...this.nics.keys()];
  }

  add(address: Gid, listener: LocalSocket): ServedNic {
    const { owner } = this;
    const nic: ServedNic = new ServedNic(address, owner.scheduler, () => owner.retire(nic));
    nic.nic.findPeerNic = (peer) => this.at(peer)?.nic;
    const stopAccepting = listener.onConnection((socket) => owner.serve(socket, nic));
    this.nics.set(nic, () => {
      stopAccepting();
      listener.close();
    });
    return nic;
  }

  at(address: Gid): ServedNic | undefined {
    return this.all.find((nic) => nic.address.equals(address));
  }

  /** Adds those that are missing: all of them, or none. */
  obtain(addresses: readonly Gid[]): ServedNic[] {
    const before = this.all;
    try {
      return addresses.map((address) => this.at(address) ?? this.claim(address));
    } catch (error) {
      for (const nic of this.all) if (!before.includes(nic)) this.remove(nic);
      throw error;
    }
  }

  /** The port is free before the name is, so that the next daemon finds it free. */
  remove(nic: ServedNic): void {
    nic.close();
    this.nics.get(nic)?.();
    this.nics.delete(nic);
  }

  private claim(address: Gid): ServedNic {
    if (this.nics.size === MAX_NICS) throw new VerbsError('ENOMEM', `one daemon serves ${MAX_NICS} NICs at most`);
    const listener = LocalSocket.listen(socketNameFor(address));
    if (!listener) throw new AddressTaken(address);
    try {
      return this.add(address, listener);
    } catch (error) {
      listener.close();
      throw error;
    }
  }
}
