import { constants } from 'node:os';
import type { QpChanges, QpState } from '../model/attributes.js';
import type { ConnectionEvent, Offer, ProviderCmId, SocketAddress } from '../model/connection-manager.js';
import { VerbsError } from '../model/errors.js';
import type { CmId } from '../nic/cm/id.js';
import { PortTaken } from '../nic/cm/ports.js';
import { SHORT_WAIT_MS } from '../nic/cm/timing.js';
import { type CmEvent, CmEventType, NO_PARAMETERS } from '../nic/cm/types.js';
import { NoRoute } from '../nic/port.js';
import { RejectReason } from '../wire/cm.js';

/** The NIC's connection manager, for a driver in the NIC's own thread. */
export class HostedCmId implements ProviderCmId {
  onEvent: (event: ConnectionEvent) => void = () => {};
  /** Ours, while it may be sent a second time. */
  private request: Offer | undefined = undefined;
  private isAccepting = false;

  constructor(
    private readonly id: CmId,
    private readonly transmit: () => void,
  ) {
    id.silenceLimitMs = SHORT_WAIT_MS;
    id.onEvent = (event) => this.handle(event);
  }

  get source(): SocketAddress | undefined {
    return this.id.source;
  }

  get destination(): SocketAddress | undefined {
    return this.id.destination;
  }

  listen(address: SocketAddress): void {
    try {
      this.id.bind(address);
    } catch (error) {
      throw error instanceof PortTaken ? new VerbsError('EADDRINUSE', error.message) : error;
    }
    this.id.listen();
  }

  resolve(destination: SocketAddress): void {
    try {
      this.id.resolveAddress(undefined, destination);
    } catch (error) {
      if (!(error instanceof NoRoute)) throw error;
      this.onEvent({ type: 'no_route' });
    }
  }

  qpChanges(state: QpState): QpChanges {
    return this.id.qpChanges(state);
  }

  connect(offer: Offer): void {
    this.request = offer;
    this.id.connect({ ...NO_PARAMETERS, ...offer });
    this.transmit();
  }

  establish(): void {
    this.id.accept(undefined);
    this.transmit();
  }

  accept(offer: Offer): void {
    this.isAccepting = true;
    this.id.accept({ ...NO_PARAMETERS, ...offer });
    this.transmit();
  }

  reject(privateData: Uint8Array): void {
    this.id.reject(privateData, RejectReason.Consumer);
    this.transmit();
  }

  disconnect(): void {
    this.id.disconnect();
    this.transmit();
  }

  destroy(): void {
    this.id.destroy();
    this.transmit();
  }

  private handle(event: CmEvent): void {
    const { request, isAccepting } = this;
    this.isAccepting = false;
    // The peer still had a connection with an earlier process at our address. Our request has ended that.
    if (request && event.type === CmEventType.Rejected && event.status === RejectReason.StaleConnection) {
      this.request = undefined;
      this.id.connectAgain({ ...NO_PARAMETERS, ...request });
      return;
    }
    // Only a peer that has sent its RTU disconnects. That was lost, but what the peer has sent since must be delivered.
    if (isAccepting && event.type === CmEventType.Disconnected) this.onEvent({ type: 'established' });
    if (event.type === CmEventType.AddressResolved) this.resolveRoute();
    const translated = this.translate(event);
    if (translated) this.onEvent(translated);
  }

  /** No caller is there to be refused. */
  private resolveRoute(): void {
    try {
      this.id.resolveRoute();
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      this.onEvent({ type: 'no_route' });
    }
  }

  private translate({ type, status = 0, parameters = NO_PARAMETERS, child }: CmEvent): ConnectionEvent | undefined {
    switch (type) {
      case CmEventType.RouteResolved:
        return { type: 'resolved' };
      case CmEventType.AddressError:
      case CmEventType.RouteError:
        return { type: status === -constants.errno.ETIMEDOUT ? 'unreachable' : 'no_route' };
      case CmEventType.ConnectRequest:
        return { type: 'request', id: new HostedCmId(child as CmId, this.transmit), offer: parameters };
      case CmEventType.ConnectResponse:
        return { type: 'response', offer: parameters };
      case CmEventType.Established:
        return { type: 'established' };
      case CmEventType.Rejected:
        return { type: 'rejected', reason: status, privateData: parameters.privateData };
      case CmEventType.Unreachable:
      case CmEventType.ConnectError:
        return { type: 'unreachable' };
      case CmEventType.Disconnected:
      case CmEventType.DeviceRemoval:
        return { type: 'disconnected' };
      default:
        return undefined;
    }
  }
}
