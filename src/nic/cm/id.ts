import { constants } from 'node:os';
import { type Path, PORT_NUMBER, type QpChanges, type QpState, type QpType } from '../../model/attributes.js';
import type { SocketAddress } from '../../model/connection-manager.js';
import { invalid, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { DEFAULT_HOP_LIMIT } from '../../model/marking.js';
import { type CmFields, IP_HEADER_BYTES, privateDataBytes, RejectReason, withIpHeader } from '../../wire/cm.js';
import type { Subject } from '../faults/aim.js';
import type { Answer } from '../faults/event-names.js';
import type { Verb } from '../faults/verbs.js';
import type { Owner } from '../owner.js';
import { ADDRESS_GID_INDEX, NoRoute } from '../port.js';
import { Resource } from '../resources.js';
import type { Run } from '../run.js';
import { Connection } from './connection.js';
import { type CmDevice, type DeviceChoice, devicesFor, deviceToward, firstWorking } from './devices.js';
import { checkPrivateData, type Exchange } from './exchange.js';
import type { ConnectionManager } from './manager.js';
import { Ports } from './ports.js';
import { ServiceLookup } from './service-lookup.js';
import { PACKET_LIFE_TIME, SHORT_WAIT_MS } from './timing.js';
import { CM_QKEY, type CmEvent, CmEventType, type CmRoute, type ConnectionParameters, PortSpace } from './types.js';

export interface CmOptions {
  reuseAddress: boolean;
  /** An IPv6 wildcard takes no IPv4. */
  onlyOwnFamily: boolean;
  trafficClass: number;
  ackTimeout: number | undefined;
}

const FIRST_UNPRIVILEGED_PORT = 1024;
const ANY_IPV4 = Gid.ofIpv4([0, 0, 0, 0]);
const LOOPBACK_IPV4 = Gid.parse('127.0.0.1');
const LOOPBACK_IPV6 = Gid.parse('::1');

const NO_IPOIB = 'the port space of IPoIB needs InfiniBand; on Ethernet use RDMA_PS_UDP';

const ANSWERS: Record<Answer, CmEvent> = {
  addr_error: { type: CmEventType.AddressError, status: -constants.errno.ETIMEDOUT },
  route_error: { type: CmEventType.RouteError, status: -constants.errno.ETIMEDOUT },
  connect_error: { type: CmEventType.ConnectError, status: -constants.errno.EIO },
  unreachable: { type: CmEventType.Unreachable, status: -constants.errno.ETIMEDOUT },
  rejected: { type: CmEventType.Rejected, status: RejectReason.Consumer },
};

function pathTo(gid: Gid, route?: CmRoute): Path {
  const { hopLimit = DEFAULT_HOP_LIMIT, trafficClass = 0, flowLabel = 0 } = route ?? {};
  return { gid, sourceGidIndex: ADDRESS_GID_INDEX, hopLimit, trafficClass, flowLabel, serviceLevel: 0 };
}

/** An `rdma_cm_id`: like a socket, it is bound, and then listens or connects. */
export class CmId extends Resource {
  readonly options: CmOptions = { reuseAddress: false, onlyOwnFamily: false, trafficClass: 0, ackTimeout: undefined };
  source: SocketAddress | undefined = undefined;
  destination: SocketAddress | undefined = undefined;
  /** The NIC that `destination` leads to. */
  peer: Gid | undefined = undefined;
  /** Options that are set later do not change it. */
  route: CmRoute | undefined = undefined;
  /** Gives a silent peer up sooner than Linux would. A listener passes it on. */
  silenceLimitMs = Number.POSITIVE_INFINITY;
  /** Whether its owner may bind to a port below 1024. */
  isPrivileged: () => boolean = () => true;
  onEvent: (event: CmEvent) => void = () => {};
  /** Of a listener: whether it takes another request now. A peer whose request is not taken sends it again. */
  hasRoom: () => boolean = () => true;
  /** Of the queue pair that it has offered to its peer. */
  qpn = 0;
  owner: Owner;
  /** Its device has gone, and it can only be destroyed. */
  isRemoved = false;
  /** Only the id itself changes it. */
  state: 'idle' | 'listening' | 'resolving' | 'addressResolved' | 'routeResolved' | 'talking' = 'idle';
  private exchange: Exchange | undefined = undefined;
  private cancelResolving: (() => void) | undefined = undefined;
  /** Those on which it has its port. */
  private boundOn: readonly CmDevice[] = [];

  /** `manager` and `run` are those of its device. Until it has one, they are of the first that it could have. */
  constructor(
    public manager: ConnectionManager,
    public run: Run,
    readonly portSpace: PortSpace,
    readonly type: QpType,
    private readonly choice: DeviceChoice = { devices: [{ manager, run }] },
  ) {
    super(manager.quota);
    manager.ids.add(this);
    this.owner = run.group.caller;
  }

  get isListening(): boolean {
    return this.state === 'listening';
  }

  /** Whether it is tied to the device. As in Linux, one that is only bound to a wildcard or to "localhost" is not. */
  get hasDevice(): boolean {
    return this.peer !== undefined || this.source?.ip.equals(this.manager.port.address) === true;
  }

  get isRetrying(): boolean {
    return !this.isRemoved && this.exchange?.isRetrying === true;
  }

  get path(): Path {
    return pathTo(this.peer ?? Gid.ZERO, this.route);
  }

  /** What a fault rule can pick it by. */
  get subject(): Subject {
    return { place: this.run.place, peer: this.peer, owner: this.owner };
  }

  /** An id that has no device yet works as long as one of its owner's does. */
  attempt(verb: Verb): void {
    (this.hasDevice ? this : firstWorking(this.choice.devices)).run.attempt(verb);
  }

  /** Its run on that device, if it is bound there. */
  runOn(manager: ConnectionManager): Run | undefined {
    return this.boundOn.find((device) => device.manager === manager)?.run;
  }

  setReuseAddress(reuse: boolean): void {
    if (this.isListening) throw invalid('a listener cannot share its port');
    if (this.source && !reuse) throw invalid('an id that is bound cannot stop sharing its port');
    this.options.reuseAddress = reuse;
  }

  setOnlyOwnFamily(only: boolean): void {
    if (this.state !== 'idle') throw invalid('an id that listens or has a destination cannot change its IP versions');
    this.options.onlyOwnFamily = only;
  }

  setAckTimeout(exponent: number): void {
    if (this.type !== 'rc') throw invalid('only a reliable connection has a time-out');
    this.options.ackTimeout = exponent;
  }

  bind(address: SocketAddress): void {
    if (this.source) throw invalid('the id is bound already');
    firstWorking(devicesFor(this.choice, address.ip)).run.attempt('bind_addr');
    this.takePort(address);
  }

  listen(): void {
    this.attempt('listen');
    if (this.state !== 'idle')
      throw invalid(this.isListening ? 'the id listens already' : 'an id that connects cannot listen');
    if (!this.source) this.takePort({ ip: ANY_IPV4, port: 0 });
    for (const { manager } of this.boundOn) manager.ports.checkFree(this, this.source as SocketAddress, false);
    this.state = 'listening';
  }

  resolveAddress(source: SocketAddress | undefined, destination: SocketAddress, timeoutMs = SHORT_WAIT_MS): void {
    if (this.state !== 'idle') throw invalid('the id has a destination already, or listens');
    const { isIpv4, isUnspecified } = destination.ip;
    const from = this.source ?? source ?? { ip: isIpv4 ? ANY_IPV4 : Gid.ZERO, port: 0 };
    const device = deviceToward(this.choice, devicesFor(this.choice, from.ip), destination.ip);
    if (!device.run.isRemoved) device.run.attempt('resolve_addr');
    if (!this.source) this.takePort(from);
    const bound = this.source as SocketAddress;
    if (bound.ip.isIpv4 !== isIpv4) throw invalid('the source and the destination are of different IP versions');

    if (this.portSpace === PortSpace.Ipoib) {
      this.failToResolve('EINVAL', NO_IPOIB);
      return;
    }
    if (device.run.isRemoved) {
      this.failToResolve('ENODEV', `the device that leads to ${destination.ip} has been removed`);
      return;
    }
    this.moveTo(device);
    const { port } = this.manager;
    const to = { ip: isUnspecified ? this.ownAddress(isIpv4) : destination.ip, port: destination.port };
    const peer = this.findPeer(to.ip);
    if (!peer || this.isAnsweredByRule('resolve_addr', peer)) return;
    if (!port.awaitsNeighbour(peer)) {
      this.finishResolving(peer, to);
      return;
    }
    this.state = 'resolving';
    this.cancelResolving = port.netdev?.neighbours.wait(peer, timeoutMs, (isReachable) => {
      if (isReachable) this.finishResolving(peer, to);
      else this.failToResolve('ETIMEDOUT', port.describeSilence(peer));
    });
  }

  /** A program may bring a route of its own. */
  resolveRoute(given?: CmRoute): void {
    if (this.state !== 'addressResolved') throw invalid('a route needs a resolved address, and is resolved once');
    this.attempt('resolve_route');
    if (this.isAnsweredByRule('resolve_route', this.peer as Gid)) return;
    this.route = given ?? this.defaultRoute();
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
    this.qpn = parameters.qpn;
    if (this.isAnsweredByRule('connect', peer)) return;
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

  /** Sends a new request in the place of one that has failed. */
  connectAgain(parameters: ConnectionParameters): void {
    this.talk().abandon();
    this.exchange = new Connection(this.manager, this, this.peer as Gid);
    this.exchange.connect(this, parameters);
  }

  /** As in Linux, a failure rejects the peer. */
  accept(parameters: ConnectionParameters | undefined): void {
    const exchange = this.talk();
    try {
      if (parameters) this.run.attempt('accept');
      exchange.accept(parameters);
      this.qpn = parameters?.qpn ?? this.qpn;
    } catch (error) {
      exchange.rejectIfOpen();
      throw error;
    }
  }

  reject(privateData: Uint8Array, reason: number): void {
    if (reason !== RejectReason.Consumer && reason !== RejectReason.VendorOption)
      throw invalid(`a program cannot reject with the reason ${reason}`);
    this.talk().reject(privateData, reason);
  }

  /** Linux takes it, to no effect, from a datagram id that has asked and from a listener on the device. */
  disconnect(): void {
    if (this.exchange instanceof ServiceLookup || (this.isListening && this.hasDevice)) return;
    this.connection().disconnect();
  }

  /** Ends its connection behind its owner's back. False if it has none. */
  sever(): boolean {
    return this.exchange instanceof Connection && this.exchange.sever();
  }

  establish(): void {
    this.connection().establish();
  }

  migrate(): void {
    this.connection().migrate();
  }

  /** The attributes that move this id's queue pair to `state`. */
  qpChanges(state: QpState): QpChanges {
    if (!this.hasDevice) throw invalid('the id has no device yet');
    const onPort = { state, port: PORT_NUMBER, pkeyIndex: 0 };
    if (this.type === 'ud') return { ...onPort, qkey: CM_QKEY };
    if (!this.exchange && !this.isListening) return { ...onPort, access: 0 };
    return Object.assign(state === 'init' ? onPort : { state }, this.connection().qpChanges(this, state));
  }

  /** The way to a multicast group. Its packets arrive once a queue pair is attached to it. */
  pathToGroup(group: Gid): Path {
    if (this.type !== 'ud' || !this.hasDevice) throw invalid('only a datagram id with a device can join a group');
    if (this.state !== 'idle' && this.state !== 'addressResolved')
      throw invalid('an id that listens or has a route cannot join a group');
    if (!group.isMulticast) throw invalid(`${group} is not a multicast address`);
    return pathTo(group);
  }

  /** What names the service and the two ends in a request. */
  requestFields(privateData: Uint8Array): Pick<CmFields<'req'>, 'portSpace' | 'port' | 'privateData'> {
    const source = this.source as SocketAddress;
    const destination = this.destination as SocketAddress;
    const addressing = { source: source.ip, sourcePort: source.port, destination: destination.ip };
    return { portSpace: this.portSpace, port: destination.port, privateData: withIpHeader(addressing, privateData) };
  }

  /** As in Linux, it gives up its connection and its port at once. A wildcard listener goes on. */
  onDeviceRemoved(): void {
    if (!this.hasDevice || this.isRemoved) return;
    this.isRemoved = true;
    this.release();
    this.onEvent({ type: CmEventType.DeviceRemoval });
  }

  override destroy(): void {
    super.destroy();
    this.manager.ids.delete(this);
    if (!this.isRemoved) this.release();
  }

  private takePort(address: SocketAddress): void {
    const { ip } = address;
    const devices = devicesFor(this.choice, ip);
    const isOwn = ip.equals(devices[0].manager.port.address);
    if (isOwn && devices[0].run.isRemoved) throw new VerbsError('ENODEV', `the device at ${ip} has been removed`);
    if (isOwn && this.portSpace === PortSpace.Ipoib) throw invalid(NO_IPOIB);
    if (address.port > 0 && address.port < FIRST_UNPRIVILEGED_PORT && !this.isPrivileged())
      throw new VerbsError('EACCES', `port ${address.port} needs CAP_NET_BIND_SERVICE, like all below 1024`);
    this.moveTo(devices[0]);
    const ports = devices.map(({ manager }) => manager.ports);
    this.source = { ip, port: Ports.bind(ports, this, address) };
    this.boundOn = devices;
  }

  private release(): void {
    this.cancelResolving?.();
    this.exchange?.abandon();
    for (const { manager } of this.boundOn) manager.ports.release(this, (this.source as SocketAddress).port);
  }

  /** Whether a fault rule has answered the call with an event of its own. */
  private isAnsweredByRule(verb: Verb, peer: Gid): boolean {
    const answer = this.run.faults?.answer(verb, peer);
    if (answer) this.onEvent(ANSWERS[answer]);
    return answer !== undefined;
  }

  private moveTo({ manager, run }: CmDevice): void {
    this.changeQuota(manager.quota);
    this.manager.ids.delete(this);
    manager.ids.add(this);
    this.manager = manager;
    this.run = run;
  }

  private ownAddress(isIpv4: boolean): Gid {
    const { address } = this.manager.port;
    if (address.isIpv4 === isIpv4) return address;
    return isIpv4 ? LOOPBACK_IPV4 : LOOPBACK_IPV6;
  }

  private findPeer(ip: Gid): Gid | undefined {
    const { port } = this.manager;
    try {
      return this.run.resolve(port, pathTo(this.manager.isOwn(ip) ? port.address : ip));
    } catch (error) {
      if (!(error instanceof VerbsError) || error instanceof NoRoute) throw error;
      this.failToResolve('ENETUNREACH', error.message);
      return undefined;
    }
  }

  private finishResolving(peer: Gid, destination: SocketAddress): void {
    const { ip, port } = this.source as SocketAddress;
    if (ip.isUnspecified) {
      this.source = { ip: this.ownAddress(ip.isIpv4), port };
      this.manager.ports.narrow(this, this.source);
    }
    this.peer = peer;
    this.destination = destination;
    this.state = 'addressResolved';
    this.onEvent({ type: CmEventType.AddressResolved });
  }

  private failToResolve(code: 'EINVAL' | 'ENETUNREACH' | 'ENODEV' | 'ETIMEDOUT', why: string): void {
    this.state = 'idle';
    this.run.explain(`the address does not resolve: ${why}`);
    this.onEvent({ type: CmEventType.AddressError, status: -constants.errno[code] });
  }

  private defaultRoute(): CmRoute {
    const { trafficClass, ackTimeout } = this.options;
    const [from, to] = [this.source, this.destination] as SocketAddress[];
    return {
      mtu: this.manager.port.mtu,
      trafficClass,
      flowLabel: (31 * from.port + to.port) & 0xfffff,
      hopLimit: DEFAULT_HOP_LIMIT,
      packetLifeTime: ackTimeout ? ackTimeout - 1 : PACKET_LIFE_TIME,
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
