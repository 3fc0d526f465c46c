import { type Mtu, mtuOfCode, type QpType } from '../../model/attributes.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Random } from '../../model/environment.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import { hex } from '../../model/text.js';
import {
  About,
  type CmFields,
  type CmKind,
  type CmMessage,
  encodeCm,
  type IpAddressing,
  RejectReason,
  readIpHeader,
  SidrStatus,
} from '../../wire/cm.js';
import { frameLength } from '../../wire/codec.js';
import type { Packet } from '../../wire/packet.js';
import type { Engine } from '../datapath/engine.js';
import type { Timers } from '../datapath/timers.js';
import type { Port } from '../port.js';
import { Quota } from '../resources.js';
import type { Router } from '../routes/router.js';
import type { Run } from '../run.js';
import { Connection, TRANSPORTS } from './connection.js';
import type { DeviceChoice } from './devices.js';
import type { Exchange } from './exchange.js';
import { GeneralServices } from './gsi.js';
import { CmId } from './id.js';
import { Ports } from './ports.js';
import { RemoteQpns } from './remote-qpns.js';
import { ServiceLookup } from './service-lookup.js';
import { CmEventType, type CmRoute, type ConnectionParameters, type PortSpace } from './types.js';

type Request = CmMessage<'req' | 'sidrReq'>;

const requestKey = (peer: Gid, remoteId: number): string => `${peer} ${remoteId}`;

const routeOf = ({ mtuCode, trafficClass, flowLabel, hopLimit, ackTimeout }: CmMessage<'req'>): CmRoute => ({
  mtu: mtuOfCode(mtuCode) as Mtu,
  trafficClass,
  flowLabel,
  hopLimit,
  packetLifeTime: Math.max(ackTimeout - 1, 0),
});

/** Makes ids, and hands each message that arrives to its exchange or to a listener. */
export class ConnectionManager {
  readonly quota = new Quota('connection ids', LIMITS.maxConnectionId);
  readonly gsi: GeneralServices;
  readonly ports: Ports;
  readonly remoteQpns = new RemoteQpns();
  readonly timers: Timers;
  readonly ids = new Set<CmId>();
  private readonly exchanges = new Map<number, Exchange>();
  /** Passive exchanges, by the name that their peer knows before our answer reaches it. */
  private readonly requests = new Map<string, Exchange>();

  constructor(
    readonly port: Port,
    engine: Engine,
    router: Router,
    private readonly counters: Counters,
    readonly random: Random,
  ) {
    this.gsi = new GeneralServices(engine, router, counters);
    this.ports = new Ports(port.address, random, engine.timers.clock);
    this.timers = engine.timers;
  }

  /** With `choice`, its addresses can lead the id to another device. */
  createId(run: Run, portSpace: PortSpace, type: QpType, choice?: DeviceChoice): CmId {
    run.attempt('create_id');
    return new CmId(this, run, portSpace, type, choice);
  }

  /** A loopback address means this NIC, unless this NIC is one among several loopback addresses. */
  isOwn(ip: Gid): boolean {
    const { address } = this.port;
    return ip.equals(address) || (ip.isLoopback && !(address.isLoopback && address.isIpv4 === ip.isIpv4));
  }

  onDeviceRemoved(): void {
    for (const id of this.ids) id.onDeviceRemoved();
  }

  /** Gives an exchange an id that a stranger cannot guess. */
  register(exchange: Exchange): number {
    for (;;) {
      const id = this.random();
      if (id === 0 || this.exchanges.has(id)) continue;
      this.exchanges.set(id, exchange);
      return id;
    }
  }

  unregister(exchange: Exchange): void {
    const key = requestKey(exchange.peer, exchange.remoteId);
    this.exchanges.delete(exchange.localId);
    if (this.requests.get(key) === exchange) this.requests.delete(key);
  }

  /** The run whose id a packet is for. */
  runAt(packet: Packet): Run | undefined {
    const message = this.gsi.read(packet);
    if (!message) return undefined;
    const isRequest = message.kind === 'req' || message.kind === 'sidrReq';
    return this.find(packet.source, message)?.run ?? (isRequest ? this.findListener(message)?.run : undefined);
  }

  receive(packet: Packet): void {
    this.counters[Counter.ReceivedPackets]++;
    this.counters[Counter.ReceivedBytes] += frameLength(packet);
    const message = this.gsi.read(packet);
    const peer = packet.source;
    const exchange = message && this.find(peer, message);
    if (!message) this.counters[Counter.Malformed]++;
    else if (exchange) exchange.onMessage(message);
    else if (message.kind === 'req' || message.kind === 'sidrReq') this.onNewRequest(peer, message);
    else this.onUnknownId(peer, message);
  }

  /** Answers a message for which no exchange speaks. */
  answer<Kind extends CmKind>(
    peer: Gid,
    message: CmMessage,
    kind: Kind,
    fields: Partial<CmFields<Kind>>,
    run?: Run,
  ): void {
    const localId = 'remoteId' in message ? message.remoteId : 0;
    const remoteId = 'localId' in message ? message.localId : 0;
    this.gsi.send(peer, encodeCm(kind, message.transaction, { localId, remoteId, ...fields }), run);
  }

  /** A peer that offers a queue pair which is connected here already has forgotten that connection. Both end. */
  refuseIfStale(peer: Gid, offer: CmMessage<'req' | 'rep'>, run: Run | undefined): boolean {
    const stale = this.remoteQpns.find(peer, offer.qpn);
    if (!stale) return false;
    const about = offer.kind === 'req' ? About.Request : About.Reply;
    this.answer(peer, offer, 'rej', { about, reason: RejectReason.StaleConnection }, run);
    stale.run.explain(`the connection with ${peer} is stale: the peer offers its queue pair ${hex(offer.qpn)} again`);
    stale.disconnect();
    return true;
  }

  private find(peer: Gid, message: CmMessage): Exchange | undefined {
    if (
      !('remoteId' in message) ||
      (message.kind === 'rej' && message.reason === RejectReason.Timeout && message.remoteId === 0)
    ) {
      return this.requests.get(requestKey(peer, message.localId));
    }
    const exchange = this.exchanges.get(message.remoteId);
    return exchange?.peer.equals(peer) ? exchange : undefined;
  }

  /** Answers for an exchange that has gone, so that the peer need not wait. */
  private onUnknownId(peer: Gid, message: CmMessage): void {
    if (message.kind === 'dreq') this.answer(peer, message, 'drep', {});
    if (message.kind === 'rep')
      this.answer(peer, message, 'rej', { about: About.Reply, reason: RejectReason.InvalidId });
  }

  private findListener(request: Request): { listener: CmId; run: Run; addressing: IpAddressing } | undefined {
    const addressing = request.servicePrefix === 0 ? readIpHeader(request.privateData) : undefined;
    const listener =
      addressing && this.ports.findListener(request.portSpace, { ip: addressing.destination, port: request.port });
    const run = listener?.runOn(this);
    return listener && run && addressing && { listener, run, addressing };
  }

  private onNewRequest(peer: Gid, request: Request): void {
    const found = this.findListener(request);
    const run = found?.run;
    if (request.kind === 'req' && this.refuseIfStale(peer, request, run)) return;
    if (!found && this.ports.awaitsListener(request.portSpace, request.port)) return;
    const reason = this.rejectReasonFor(request, found?.listener);
    if (reason !== undefined) this.refuse(peer, request, reason, run);
    if (!found || reason !== undefined) return;
    if (!found.listener.hasRoom() || this.quota.isFull) {
      const full = this.quota.isFull ? 'the device has no room for another id' : "the listener's backlog is full";
      run?.explain(`a request from ${peer} for port ${request.port} has to wait: ${full}`);
      return;
    }

    const { listener, addressing } = found;
    const source = { ip: addressing.destination, port: request.port };
    const child = new CmId(this, found.run, listener.portSpace, listener.type);
    child.owner = listener.owner;
    child.silenceLimitMs = listener.silenceLimitMs;
    if (request.kind === 'req') child.route = routeOf(request);
    const [exchange, parameters] = this.openPassive(child, peer, request);
    exchange.remoteId = request.localId;
    this.requests.set(requestKey(peer, request.localId), exchange);
    child.takeRequest(exchange, source, { ip: addressing.source, port: addressing.sourcePort });
    listener.onEvent({ type: CmEventType.ConnectRequest, parameters, child });
  }

  private openPassive(child: CmId, peer: Gid, request: Request): [Exchange, ConnectionParameters] {
    if (request.kind === 'req') {
      const connection = new Connection(this, child, peer);
      return [connection, connection.takeRequest(request)];
    }
    const lookup = new ServiceLookup(this, child, peer);
    return [lookup, lookup.takeRequest(request)];
  }

  /** Linux rejects in the program's name if the port has a listener, but for another address or type. */
  private rejectReasonFor(request: Request, listener: CmId | undefined): RejectReason | undefined {
    const isServed = request.servicePrefix === 0 && this.ports.hasListener(request.portSpace, request.port);
    if (!isServed) return RejectReason.InvalidService;
    const type = request.kind === 'req' ? TRANSPORTS[request.transport] : 'ud';
    if (!listener || type !== listener.type) return RejectReason.Consumer;
    if (request.kind !== 'req') return undefined;
    const mtu = mtuOfCode(request.mtuCode);
    return mtu && mtu <= this.port.mtu ? undefined : RejectReason.InvalidMtu;
  }

  private refuse(peer: Gid, request: Request, reason: RejectReason, run: Run | undefined): void {
    const { portSpace, port } = request;
    const status = reason === RejectReason.InvalidService ? SidrStatus.Unsupported : SidrStatus.Rejected;
    if (request.kind === 'req') this.answer(peer, request, 'rej', { about: About.Request, reason }, run);
    else this.answer(peer, request, 'sidrRep', { portSpace, port, status }, run);
  }
}
