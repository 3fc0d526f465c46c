/** What the receiver asks of a device, on either provider. */

import type { Buffers, PacketQueue } from '../../../model/packet-frame.js';
import type { FullProvider } from '../../../model/provider.js';
import type { FlowRequest } from '../../../nic/ethernet/flow.js';
import { HASH_KEY_BYTES, HashField } from '../../../nic/ethernet/rss.js';
import type { Arena } from '../../../os/memory.js';
import type { NicHost } from '../../../providers/hosted-driver.js';

export interface Backend {
  readonly mode: 'ibv' | 'dv';
  /** No more packets will come than the queues hold. */
  readonly hasEnded: boolean;
  /** Returns the lkey. */
  register(memory: Arena): number;
  createQueue(buffers: Buffers): PacketQueue;
  /** Spreads the packets of these flows over the queues. */
  listen(flows: readonly FlowRequest[]): void;
  /** Called when the queues are empty and have buffers, so that more packets can be delivered. */
  advance(): void;
}

/** Registers a clean-up step. The receiver runs them in reverse, when it closes or fails to open. */
export type Defer = (undo: () => void) => void;

export function ignore(): void {}

/** A key that repeats every 16 bits gives both directions of a conversation one hash. */
export const HASH_KEY = Buffer.alloc(HASH_KEY_BYTES, '6d5a', 'hex');
export const HASH_FIELDS = HashField.Ipv4;

export function flowsFor(mac: Uint8Array | undefined): FlowRequest[] {
  if (!mac) return [{ kind: 'sniffer' }];
  const group = Uint8Array.of(1);
  return [
    { kind: 'normal', specs: [{ layer: 'ethernet', value: mac, mask: Buffer.alloc(mac.length, 0xff) }] },
    { kind: 'normal', specs: [{ layer: 'ethernet', value: group, mask: group }], dontTrap: true },
  ];
}

/** Makes the verbs driver that the software NIC's backend uses beside its own rings. */
export type CreateDriver = (host: NicHost) => FullProvider;
