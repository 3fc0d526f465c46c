import { constants } from 'node:os';
import { type Path, PORT_NUMBER, type QpChanges, type QpState, type QpType } from '../../model/attributes.js';
import { invalid, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { type CmFields, IP_HEADER_BYTES, privateDataBytes, withIpHeader } from '../../wire/cm.js';
import { DEFAULT_HOP_LIMIT } from '../../wire/ip.js';
import { ADDRESS_GID_INDEX } from '../port.js';
import { Resource } from '../resources.js';
import type { Run } from '../run.js';
import { Connection } from './connection.js';
import { checkPrivateData, type Exchange } from './exchange.js';
import type { ConnectionManager } from './manager.js';
import { ServiceLookup } from './service-lookup.js';
import {
  CM_QKEY,
  type CmEvent,
  CmEventType,
  type ConnectionParameters,
  type PortSpace,
  type SocketAddress,
} from './types.js';

export interface CmOptions {
  reuseAddress: boolean;
  /** An IPv6 wildcard takes no IPv4. */
  onlyOwnFamily: boolean;
  trafficClass: number;
  ackTimeout: number | undefined;
}

const ANY_IPV4 = Gid.ofIpv4([0, 0, 0, 0]);
const LOOPBACK_IPV4 = Gid.parse('127.0.0.1');
const LOOPBACK_IPV6 = Gid.parse('::1');

/** An `rdma_cm_id`: like a socket, it is bound, and then listens or connects. */
export class CmId extends Resource {
  readonly options: CmOptions = { reuseAddress: false, onlyOwnFamily: false, trafficClass: 0, ackTimeout: undefined };
  source: SocketAddress | undefined = undefined;
  destination: SocketAddress | undefined = undefined;
  /** The NIC that `destination` leads to. */
  peer: Gid | undefined = undefined;
  onEvent: (event: CmEvent) => void = () => {};
  /** Of a listener: whether it takes another request now. A peer whose request is not taken sends it again. */
  hasRoom: () => boolean = () => true;
  private state: 'idle' | 'listening' | 'addressResolved' | 'routeResolved' | 'talking' = 'idle';
  private exchange: Exchange | undefined = undefined;

  constructor(
    private readonly manager: ConnectionManager,
    readonly run: Run,
    readonly portSpace: PortSpace,
    readonly type: QpType,
  ) {
    super(manager.quota);
  }

  get isListening(): boolean {
    return this.state === 'listening';
  }

  /** Whether it is tied to the device. As in Linux, one that is only bound to a wildcard or to "localhost" is not. */
  get hasDevice(): boolean {
    return this.peer !== undefined || this.source?.ip.equals(this.manager.port.address) === true;
  }

  get hasRoute(): boolean {
    return this.state === 'routeResolved' || this.state === 'talking';
  }

  get path(): Path {
    return this.pathTo(this.peer ?? Gid.ZERO);
  }

  bind(address: SocketAddress): void {
    if (this.source) throw invalid('the id is bound already');
    const { ip } = address;
    if (!ip.isUnspecified && !this.manager.isOwn(ip)) {
      throw new VerbsError(
        'EADDRNOTAVAIL',
        `${ip} is not the address of this NIC, which is ${this.manager.port.address}`,
      );
    }
    this.source = { ip, port: this.manager.ports.bind(this, address) };
  }

  listen(): void {
    this.run.attempt('listen');
    if (this.state !== 'idle' && this.state !== 'listening') throw invalid('an id that connects cannot listen');
    if (!this.source) this.bind({ ip: ANY_IPV4, port: 0 });
    this.manager.ports.checkFree(this, this.source as SocketAddress, false);
    this.state = 'listening';
  }

  resolveAddress(source: SocketAddress | undefined, destination: SocketAddress): void {
    this.run.attempt('resolve_addr');
    if (this.state !== 'idle') throw invalid('the id has a destination already, or listens');
    const { isIpv4, isUnspecified } = destination.ip;
    if (!this.source) this.bind(source ?? { ip: isIpv4 ? ANY_IPV4 : Gid.ZERO, port: 0 });
    const bound = this.source as SocketAddress;
    if (bound.ip.isIpv4 !== isIpv4) throw invalid('the source and the destination are of different IP versions');

    const own = this.ownAddress(isIpv4);
    const ip = isUnspecified ? own : destination.ip;
    this.peer = this.route(ip);
    if (!this.peer) {
      this.onEvent({ type: CmEventType.AddressError, status: -constants.errno.ENETUNREACH });
      return;
    }
    if (bound.ip.isUnspecified) this.source = { ip: own, port: bound.port };
    this.destination = { ip, port: destination.port };
    this.state = 'addressResolved';
    this.onEvent({ type: CmEventType.AddressResolved });
  }

  resolveRoute(): void {
    if (this.state !== 'addressResolved') throw invalid('a route needs a resolved address');
    this.state = 'routeResolved';
    this.onEvent({ type: CmEventType.RouteResolved });
  }

  connect(parameters: ConnectionParameters): void {
    const { peer } = this;
    this.run.attempt('connect');
    if (this.state !== 'routeResolved' || !peer || peer.isMulticast)
      throw invalid('connecting needs a route to one host');
    checkPrivateData(
      parameters.privateData,
      privateDataBytes(this.type === 'ud' ? 'sidrReq' : 'req') - IP_HEADER_BYTES,
    );
    this.state = 'talking';
    this.exchange = new (this.type === 'ud' ? ServiceLookup : Connection)(this.manager, this, peer);
    this.exchange.connect(this, parameters);
  }

  /** Makes a new id the passive side of a request. */
  takeRequest(exchange: Exchange, source: SocketAddress, destination: SocketAddress): void {
    this.state = 'talking';
    this.exchange = exchange;
    this.peer = exchange.peer;
    this.source = source;
    this.destination = destination;
  }

  accept(parameters: ConnectionParameters | undefined): void {
    if (parameters) this.run.attempt('accept');
    this.talk().accept(parameters);
  }

  reject(privateData: Uint8Array, reason: number): void {
    this.talk().reject(privateData, reason);
  }

  disconnect(): void {
    this.connection().disconnect();
  }

  establish(): void {
    this.connection().establish();
  }

  /** The attributes that move this id's queue pair to `state`. */
  qpChanges(state: QpState): QpChanges {
    if (!this.hasDevice) throw invalid('the id has no device yet');
    const onPort = { state, port: PORT_NUMBER, pkeyIndex: 0 };
    if (this.type === 'ud') return { ...onPort, qkey: CM_QKEY };
    if (state === 'init' && !this.exchange) return { ...onPort, access: 0 };
    return { ...(state === 'init' ? onPort : { state }), ...this.connection().qpChanges(this, state) };
  }

  /** The way to a multicast group. Its packets arrive once a queue pair is attached to it. */
  pathToGroup(group: Gid): Path {
    if (this.type !== 'ud' || !this.hasDevice) throw invalid('only a datagram id with a device can join a group');
    if (!group.isMulticast) throw invalid(`${group} is not a multicast address`);
    return this.pathTo(group);
  }

  /** What names the service and the two ends in a request. */
  requestFields(privateData: Uint8Array): Pick<CmFields<'req'>, 'portSpace' | 'port' | 'privateData'> {
    const source = this.source as SocketAddress;
    const destination = this.destination as SocketAddress;
    const addressing = { source: source.ip, sourcePort: source.port, destination: destination.ip };
    return { portSpace: this.portSpace, port: destination.port, privateData: withIpHeader(addressing, privateData) };
  }

  override destroy(): void {
    super.destroy();
    this.exchange?.abandon();
    if (this.source) this.manager.ports.release(this, this.source.port);
  }

  private ownAddress(isIpv4: boolean): Gid {
    const { address } = this.manager.port;
    if (address.isIpv4 === isIpv4) return address;
    return isIpv4 ? LOOPBACK_IPV4 : LOOPBACK_IPV6;
  }

  private route(ip: Gid): Gid | undefined {
    const { port } = this.manager;
    try {
      return this.manager.isOwn(ip) ? port.address : port.resolve(this.pathTo(ip));
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      this.run.explain(`the address does not resolve: ${error.message}`);
      return undefined;
    }
  }

  private pathTo(gid: Gid): Path {
    const { trafficClass } = this.options;
    return {
      gid,
      sourceGidIndex: ADDRESS_GID_INDEX,
      hopLimit: DEFAULT_HOP_LIMIT,
      trafficClass,
      flowLabel: 0,
      serviceLevel: 0,
    };
  }

  private talk(): Exchange {
    if (!this.exchange) throw invalid('the id has no peer');
    return this.exchange;
  }

  private connection(): Connection {
    const exchange = this.talk();
    if (!(exchange instanceof Connection)) throw invalid('a datagram id has no connection');
    return exchange;
  }
}
