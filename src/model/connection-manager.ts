/**
 * The connection manager, as librdmacm is used with a queue pair that it does not own, in the TCP port space.
 *
 * Active:  `resolve` → resolved, `connect` → response, the queue pair goes to rts, `establish`.
 * Passive: `listen` → request, the queue pair goes to rts, the new id's `accept` → established.
 */
import type { QpChanges } from './attributes.js';
import type { Gid } from './gid.js';

export interface SocketAddress {
  readonly ip: Gid;
  readonly port: number;
}

/** `rdma_conn_param`. In an event the two depths are the peer's, turned round to fit this side. */
export interface Offer {
  readonly qpn: number;
  readonly privateData: Uint8Array;
  readonly responderResources: number;
  readonly initiatorDepth: number;
  readonly retryCount: number;
  readonly rnrRetry: number;
}

export type ConnectionEvent =
  /** Both the address and the route. */
  | { readonly type: 'resolved' }
  | { readonly type: 'request'; readonly id: ProviderCmId; readonly offer: Offer }
  | { readonly type: 'response'; readonly offer: Offer }
  | { readonly type: 'established' }
  /** `reason` is the number in the REJ message. */
  | { readonly type: 'rejected'; readonly reason: number; readonly privateData: Uint8Array }
  /** The address or the route did not resolve. */
  | { readonly type: 'no_route' }
  /** The peer did not answer, or the exchange failed in another way. */
  | { readonly type: 'unreachable' }
  | { readonly type: 'disconnected' };

/** An `rdma_cm_id`. Destroying it rejects or disconnects its peer. */
export interface ProviderCmId {
  /** May be called from inside any call into the provider, so it must not call back into it. */
  onEvent: (event: ConnectionEvent) => void;
  /** Known after `listen`, once resolved, and on the id of a request. */
  readonly source: SocketAddress | undefined;
  readonly destination: SocketAddress | undefined;
  /** `rdma_bind_addr` and `rdma_listen`. Port 0 asks for a free one. */
  listen(address: SocketAddress): void;
  /** `rdma_resolve_addr` from an address of this device, then `rdma_resolve_route`. */
  resolve(destination: SocketAddress): void;
  /** `rdma_init_qp_attr`, once a request or a response has come. */
  qpChanges(state: 'init' | 'rtr' | 'rts'): QpChanges;
  connect(offer: Offer): void;
  establish(): void;
  accept(offer: Offer): void;
  reject(privateData: Uint8Array): void;
  /** Also answers the peer's disconnect. It leaves the queue pair alone. */
  disconnect(): void;
  destroy(): void;
}
