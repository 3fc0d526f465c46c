import { invalid, VerbsError } from '../model/errors.js';
import type { Gid } from '../model/gid.js';
import {
  decodeAddress,
  decodeInterface,
  interfaceAddresses,
  interfaceAt,
  interfaceOf,
  LOOPBACK_INDEX,
  type NetworkInterface,
} from '../os/interfaces.js';
import { NetworkNamespace } from '../os/network-namespace.js';
import { Group, MessageType, type RouteMessage, Subscription } from '../os/rtnetlink.js';
import { Neighbours } from './neighbours.js';

export interface NetdevState extends NetworkInterface {
  readonly hasAddress: boolean;
  readonly isDeleted: boolean;
}

/** The interface on which a NIC can have this address. */
export function interfaceFor(address: Gid): NetworkInterface {
  if (address.isUnspecified || address.isMulticast || address.isLinkLocal) {
    throw invalid(`a NIC cannot have the address ${address}: it needs one unicast address that is not link-local`);
  }
  const found = interfaceOf(address.ip);
  if (found) return found;
  throw new VerbsError(
    'EADDRNOTAVAIL',
    `no interface of this machine has the address ${address}; any address in 127.0.0.0/8 will do`,
  );
}

/** Follows the interface that has a NIC's address. If that loses the address and another gets it, it follows the other. */
export class Netdev {
  state: NetdevState;
  readonly neighbours: Neighbours;
  readonly network = NetworkNamespace.current;
  private readonly subscription = new Subscription((message) => this.network.enter(() => this.receive(message)));
  private readonly listeners = new Set<(before: NetdevState) => void>();
  /** Such an address is on `lo` without being listed. */
  private readonly isImplicit: boolean;

  constructor(private readonly address: Gid) {
    this.isImplicit = address.isIpv4 && address.isLoopback;
    this.subscription.join(Group.Links);
    if (!this.isImplicit) this.subscription.join(address.isIpv4 ? Group.Ipv4Addresses : Group.Ipv6Addresses);
    this.neighbours = new Neighbours(address, this.subscription);
    try {
      this.state = this.stateOn(interfaceFor(address));
    } catch (error) {
      this.close();
      throw error;
    }
  }

  watch(listener: (before: NetdevState) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Takes in what the event loop has not brought yet. A program that has changed the interface must see that at once. */
  refresh(): void {
    this.subscription.drain();
  }

  close(): void {
    this.subscription.close();
    this.neighbours.close();
  }

  /** In a sandbox without a network `lo` has never been up. The NIC then works within itself. */
  private stateOn(found: NetworkInterface): NetdevState {
    const isUnused =
      this.isImplicit && !found.isUp && !interfaceAddresses().some(({ index }) => index === LOOPBACK_INDEX);
    return { ...found, ...(isUnused && { isUp: true, hasCarrier: true }), hasAddress: true, isDeleted: false };
  }

  private receive(message: RouteMessage | undefined): void {
    if (!message) this.lookAgain();
    else if (message.type === MessageType.NewLink || message.type === MessageType.DeleteLink) this.onLink(message);
    else if (message.type === MessageType.NewAddress || message.type === MessageType.DeleteAddress)
      this.onAddress(message);
    this.neighbours.receive(message);
  }

  private onLink({ type, body }: RouteMessage): void {
    const found = decodeInterface(body);
    if (found?.index !== this.state.index || this.state.isDeleted) return;
    if (type === MessageType.DeleteLink) this.onDeleted();
    else this.change(found);
  }

  private onAddress({ type, body }: RouteMessage): void {
    const { index, ip } = decodeAddress(body);
    const { state } = this;
    if (!ip.equals(this.address.ip)) return;
    if (type === MessageType.DeleteAddress) {
      if (index !== state.index) return;
      this.change({ hasAddress: false });
      // It may stand there with another prefix too, or have been put on another interface first.
      this.moveTo(interfaceOf(ip));
    } else if (index === state.index && !state.isDeleted) {
      this.change({ hasAddress: true });
    } else if (!state.hasAddress) {
      this.moveTo(interfaceAt(index));
    }
  }

  private lookAgain(): void {
    const own = interfaceAt(this.state.index);
    const holder = interfaceOf(this.address.ip);
    if (!own) this.onDeleted();
    if (holder) this.change(this.stateOn(holder));
    else if (own) this.change({ ...own, hasAddress: false });
  }

  private moveTo(found: NetworkInterface | undefined): void {
    if (!found) return;
    if (!interfaceAt(this.state.index)) this.onDeleted();
    this.change(this.stateOn(found));
  }

  private onDeleted(): void {
    this.change({ isUp: false, hasCarrier: false, hasAddress: false, isDeleted: true });
  }

  private change(changes: Partial<NetdevState>): void {
    const before = this.state;
    this.state = { ...before, ...changes };
    for (const listener of this.listeners) listener(before);
  }
}
