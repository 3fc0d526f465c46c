import { mtuOfCode, type QpType } from '../../model/attributes.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Random } from '../../model/environment.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import {
  About,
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
import type { Exchange } from './exchange.js';
import { GeneralServices } from './gsi.js';
import { CmId } from './id.js';
import { Ports } from './ports.js';
import { ServiceLookup } from './service-lookup.js';
import { CmEventType, type ConnectionParameters, type PortSpace } from './types.js';

type Request = CmMessage<'req' | 'sidrReq'>;

const requestKey = (peer: Gid, remoteId: number): string => `${peer} ${remoteId}`;

/** Makes ids, and hands each message that arrives to its exchange or to a listener. */
export class ConnectionManager {
  readonly quota = new Quota('connection ids', LIMITS.maxConnectionId);
  readonly gsi: GeneralServices;
  readonly ports: Ports;
  readonly timers: Timers;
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
    this.ports = new Ports(random);
    this.timers = engine.timers;
  }

  createId(run: Run, portSpace: PortSpace, type: QpType): CmId {
    run.attempt('create_id');
    return new CmId(this, run, portSpace, type);
  }

  /** A loopback address means this NIC, unless this NIC is one among several loopback addresses. */
  isOwn(ip: Gid): boolean {
    const { address } = this.port;
    return ip.equals(address) || (ip.isLoopback && !(address.isLoopback && address.isIpv4 === ip.isIpv4));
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
    return (this.find(packet.source, message) ?? (isRequest ? this.findListener(message)?.listener : undefined))?.run;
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

  private find(peer: Gid, message: CmMessage): Exchange | undefined {
    if (!('remoteId' in message) || (message.kind === 'rej' && message.remoteId === 0)) {
      return this.requests.get(requestKey(peer, message.localId));
    }
    const exchange = this.exchanges.get(message.remoteId);
    return exchange?.peer.equals(peer) ? exchange : undefined;
  }

  /** Answers for an exchange that has gone, so that the peer need not wait. */
  private onUnknownId(peer: Gid, message: CmMessage): void {
    if (message.kind !== 'dreq' && message.kind !== 'rep') return;
    const ids = { localId: message.remoteId, remoteId: message.localId };
    const { transaction } = message;
    if (message.kind === 'dreq') this.gsi.send(peer, encodeCm('drep', transaction, ids));
    else
      this.gsi.send(peer, encodeCm('rej', transaction, { ...ids, about: About.Reply, reason: RejectReason.InvalidId }));
  }

  private findListener(request: Request): { listener: CmId; addressing: IpAddressing } | undefined {
    const addressing = request.servicePrefix === 0 ? readIpHeader(request.privateData) : undefined;
    const listener =
      addressing && this.ports.findListener(request.portSpace, { ip: addressing.destination, port: request.port });
    return listener && { listener, addressing };
  }

  private onNewRequest(peer: Gid, request: Request): void {
    const found = this.findListener(request);
    // perftest listens a second time while its client is connecting already. On a card it wins that race; here it may
    // wait for a core. So the first request for a vacated port is left for the peer to send again.
    if (!found && this.ports.wasVacated(request.portSpace, request.port)) return;
    const reason = found ? this.rejectReasonFor(request, found.listener) : RejectReason.InvalidService;
    if (reason !== undefined) this.refuse(peer, request, reason, found?.listener.run);
    if (!found || reason !== undefined || !found.listener.hasRoom() || this.quota.isFull) return;

    const { listener, addressing } = found;
    const source = { ip: addressing.destination, port: request.port };
    const child = new CmId(this, listener.run, listener.portSpace, listener.type);
    Object.assign(child.options, listener.options);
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

  private rejectReasonFor(request: Request, listener: CmId): RejectReason | undefined {
    const type = request.kind === 'req' ? TRANSPORTS[request.transport] : 'ud';
    if (type !== listener.type) return RejectReason.InvalidTransport;
    if (request.kind !== 'req') return undefined;
    const mtu = mtuOfCode(request.mtuCode);
    return mtu && mtu <= this.port.mtu ? undefined : RejectReason.InvalidMtu;
  }

  private refuse(
    peer: Gid,
    { kind, transaction, localId: remoteId, portSpace, port }: Request,
    reason: RejectReason,
    run: Run | undefined,
  ): void {
    const answer =
      kind === 'req'
        ? encodeCm('rej', transaction, { remoteId, about: About.Request, reason })
        : encodeCm('sidrRep', transaction, { remoteId, portSpace, port, status: SidrStatus.Unsupported });
    this.gsi.send(peer, answer, run);
  }
}
