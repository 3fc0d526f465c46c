/** The connection manager on librdmacm. It never owns a queue pair, so it need not share our `ibv_context`. */

import { constants } from 'node:os';
import type { QpChanges, QpState } from '../../model/attributes.js';
import { QP_STATES } from '../../model/attributes.js';
import type { ConnectionEvent, Offer, ProviderCmId, SocketAddress } from '../../model/connection-manager.js';
import { VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { CmEventType, PortSpace } from '../../nic/cm/types.js';
import { AF_INET, AF_INET6 } from '../../os/constants.js';
import { addressOf } from '../../os/memory.js';
import type { ValuesOf } from '../../os/struct.js';
import { socketAddress } from '../../os/udp.js';
import { Watcher } from '../../os/watch.js';
import { CM_EVENT, CM_ID, CM_PARAMETERS, EVENT_CHANNEL, QP_ATTRIBUTES } from './abi.js';
import { decodeQpAttributes } from './attributes.js';
import { deviceNameOf } from './context.js';
import { type Calls, created, lastErrno, loadLibrary, memoryAt, type Pointer, structAt, succeeded } from './foreign.js';
import type { SystemProvider } from './provider.js';

const FUNCTIONS = {
  rdma_create_event_channel: ['pointer'],
  rdma_destroy_event_channel: ['void', 'pointer'],
  rdma_get_cm_event: ['int', 'pointer', 'pointer'],
  rdma_ack_cm_event: ['int', 'pointer'],
  rdma_create_id: ['int', 'pointer', 'pointer', 'pointer', 'int'],
  rdma_destroy_id: ['int', 'pointer'],
  rdma_bind_addr: ['int', 'pointer', 'pointer'],
  rdma_listen: ['int', 'pointer', 'int'],
  rdma_resolve_addr: ['int', 'pointer', 'pointer', 'pointer', 'int'],
  rdma_resolve_route: ['int', 'pointer', 'int'],
  rdma_init_qp_attr: ['int', 'pointer', 'pointer', 'pointer'],
  rdma_connect: ['int', 'pointer', 'pointer'],
  rdma_establish: ['int', 'pointer'],
  rdma_accept: ['int', 'pointer', 'pointer'],
  rdma_reject: ['int', 'pointer', 'pointer', 'int'],
  rdma_disconnect: ['int', 'pointer'],
} as const;

const PACKAGES = 'librdmacm1 (Debian, Ubuntu) or librdmacm (Fedora, RHEL)';
const RESOLVE_TIMEOUT_MS = 2000;
const LARGEST_BACKLOG = 0;

type Librdmacm = Calls<typeof FUNCTIONS>;
let library: Librdmacm | undefined;

const encodeAddress = ({ ip, port }: SocketAddress): Buffer => socketAddress(ip.ip, port);

function decodeAddress(name: Buffer): SocketAddress | undefined {
  const family = name.readUInt16LE(0);
  if (family !== AF_INET && family !== AF_INET6) return undefined;
  const ip = family === AF_INET ? Gid.ofIpv4(name.subarray(4, 8)) : new Gid(name.subarray(8, 24));
  return { ip, port: name.readUInt16BE(2) };
}

/** The private data lies behind the structure, so that it lives as long. */
function encodeOffer({ privateData, ...offer }: Offer): Buffer {
  const encoded = Buffer.alloc(CM_PARAMETERS.size + privateData.length);
  encoded.set(privateData, CM_PARAMETERS.size);
  CM_PARAMETERS.write(encoded, 0, {
    private_data: addressOf(encoded) + CM_PARAMETERS.size,
    private_data_len: privateData.length,
    responder_resources: offer.responderResources,
    initiator_depth: offer.initiatorDepth,
    retry_count: offer.retryCount,
    rnr_retry_count: offer.rnrRetry,
    qp_num: offer.qpn,
  });
  return encoded;
}

function decodeOffer(fields: ValuesOf<typeof CM_PARAMETERS>): Offer {
  const { private_data: data, private_data_len: length } = fields;
  return {
    qpn: fields.qp_num,
    privateData: new Uint8Array(length > 0 ? memoryAt(data, length) : []),
    responderResources: fields.responder_resources,
    initiatorDepth: fields.initiator_depth,
    retryCount: fields.retry_count,
    rnrRetry: fields.rnr_retry_count,
  };
}

/** The `rdma_event_channel` that a device's ids share. */
export class ConnectionChannel {
  readonly cm: Librdmacm;
  readonly ids = new Map<Pointer, SystemCmId>();
  private readonly pointer: Pointer;
  private readonly watcher: Watcher;

  constructor(readonly device: SystemProvider) {
    library ??= loadLibrary('librdmacm.so.1', PACKAGES, FUNCTIONS);
    this.cm = library;
    this.pointer = created('rdma_create_event_channel', this.cm.rdma_create_event_channel(), {
      ENODEV: 'is the rdma_ucm module loaded?',
    });
    this.watcher = new Watcher(structAt(EVENT_CHANNEL, this.pointer).fd, () => this.takeEvent());
  }

  createId(): ProviderCmId {
    const id = new BigUint64Array(1);
    succeeded('rdma_create_id', this.cm.rdma_create_id(this.pointer, id, null, PortSpace.Tcp));
    return new SystemCmId(this, id[0]);
  }

  hold(waiting: boolean): void {
    this.watcher.hold(waiting);
  }

  close(): void {
    this.watcher.stop();
    for (const id of this.ids.values()) id.destroy();
    this.cm.rdma_destroy_event_channel(this.pointer);
  }

  /** Copies the event and acknowledges it first, since destroying an id waits for that. */
  private takeEvent(): void {
    const slot = new BigUint64Array(1);
    if (this.cm.rdma_get_cm_event(this.pointer, slot) !== 0) {
      if (lastErrno() !== constants.errno.EAGAIN) this.fail();
      return;
    }
    const { id, listen_id, event, status, 'param.conn': parameters } = structAt(CM_EVENT, slot[0]);
    const offer = decodeOffer(parameters);
    this.cm.rdma_ack_cm_event(slot[0]);
    if (event === CmEventType.ConnectRequest) this.passOn(new SystemCmId(this, id), this.ids.get(listen_id), offer);
    else this.ids.get(id)?.hear(event, status, offer);
  }

  /** A listener on every address also hears the requests that came in through other devices. */
  private passOn(child: SystemCmId, listener: SystemCmId | undefined, offer: Offer): void {
    if (listener && child.isOnDevice) listener.onEvent({ type: 'request', id: child, offer });
    else child.destroy();
  }

  private fail(): void {
    this.watcher.stop();
    for (const id of this.ids.values()) id.onEvent({ type: 'unreachable' });
  }
}

class SystemCmId implements ProviderCmId {
  onEvent: (event: ConnectionEvent) => void = () => {};
  source: SocketAddress | undefined = undefined;
  destination: SocketAddress | undefined = undefined;
  private readonly cm: Librdmacm;

  constructor(
    private readonly channel: ConnectionChannel,
    private readonly pointer: Pointer,
  ) {
    this.cm = channel.cm;
    channel.ids.set(pointer, this);
    this.readAddresses();
  }

  /** Also true while it is on none, as a listener on every address is. */
  get isOnDevice(): boolean {
    const { verbs } = structAt(CM_ID, this.pointer);
    return verbs === 0n || deviceNameOf(verbs) === this.channel.device.name;
  }

  listen(address: SocketAddress): void {
    succeeded('rdma_bind_addr', this.cm.rdma_bind_addr(this.pointer, encodeAddress(address)));
    if (!this.isOnDevice) {
      throw new VerbsError('EADDRNOTAVAIL', `${address.ip} is not an address of ${this.channel.device.name}`);
    }
    succeeded('rdma_listen', this.cm.rdma_listen(this.pointer, LARGEST_BACKLOG));
    this.readAddresses();
  }

  /** If several of the device's addresses could be the source, the routing table chooses. */
  resolve(destination: SocketAddress): void {
    const { isIpv4, isLinkLocal } = destination.ip;
    const [ip, other] = this.channel.device
      .gids()
      .filter((gid) => gid?.isIpv4 === isIpv4 && gid.isLinkLocal === isLinkLocal);
    const source = ip && !other ? encodeAddress({ ip, port: 0 }) : null;
    const result = this.cm.rdma_resolve_addr(this.pointer, source, encodeAddress(destination), RESOLVE_TIMEOUT_MS);
    if (result !== 0) this.onEvent({ type: 'no_route' });
  }

  qpChanges(state: QpState): QpChanges {
    const attributes = QP_ATTRIBUTES.encode({ qp_state: QP_STATES.indexOf(state) });
    const mask = new Int32Array(1);
    succeeded('rdma_init_qp_attr', this.cm.rdma_init_qp_attr(this.pointer, attributes, mask));
    return decodeQpAttributes(attributes, mask[0]);
  }

  connect(offer: Offer): void {
    succeeded('rdma_connect', this.cm.rdma_connect(this.pointer, encodeOffer(offer)));
  }

  establish(): void {
    succeeded('rdma_establish', this.cm.rdma_establish(this.pointer));
  }

  accept(offer: Offer): void {
    succeeded('rdma_accept', this.cm.rdma_accept(this.pointer, encodeOffer(offer)));
  }

  reject(privateData: Uint8Array): void {
    succeeded('rdma_reject', this.cm.rdma_reject(this.pointer, privateData, privateData.length));
  }

  disconnect(): void {
    succeeded('rdma_disconnect', this.cm.rdma_disconnect(this.pointer));
  }

  destroy(): void {
    if (this.channel.ids.get(this.pointer) !== this) return;
    this.channel.ids.delete(this.pointer);
    this.cm.rdma_destroy_id(this.pointer);
  }

  hear(type: CmEventType, status: number, offer: Offer): void {
    const event = this.translate(type, status, offer);
    if (event) this.onEvent(event);
  }

  private translate(type: CmEventType, status: number, offer: Offer): ConnectionEvent | undefined {
    switch (type) {
      case CmEventType.AddressResolved:
        this.readAddresses();
        if (this.isOnDevice && this.cm.rdma_resolve_route(this.pointer, RESOLVE_TIMEOUT_MS) === 0) return undefined;
        return { type: 'no_route' };
      case CmEventType.RouteResolved:
        return { type: 'resolved' };
      case CmEventType.AddressError:
      case CmEventType.RouteError:
        return { type: 'no_route' };
      case CmEventType.ConnectResponse:
        return { type: 'response', offer };
      case CmEventType.Established:
        return { type: 'established' };
      case CmEventType.Rejected:
        return { type: 'rejected', reason: status, privateData: offer.privateData };
      case CmEventType.ConnectError:
      case CmEventType.Unreachable:
      case CmEventType.DeviceRemoval:
        return { type: 'unreachable' };
      case CmEventType.Disconnected:
        return { type: 'disconnected' };
      default:
        return undefined;
    }
  }

  private readAddresses(): void {
    const id = structAt(CM_ID, this.pointer);
    this.source = decodeAddress(id['route.addr.src_storage']);
    this.destination = decodeAddress(id['route.addr.dst_storage']);
  }
}
