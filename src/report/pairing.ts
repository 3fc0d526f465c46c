/** A connected packet names only the queue pair that it goes to. This finds the one that it comes from. */
import { isAck } from '../wire/aeth.js';
import { PacketKind, Service, Trait } from '../wire/opcodes.js';
import { psnAdd } from '../wire/psn.js';
import { Cache } from './cache.js';
import { type CapturedFrame, Shape } from './captured-frame.js';
import { type End, UNKNOWN_QPN } from './connection.js';
import type { ConnectionTable } from './connection-table.js';
import { KeyKind, keyOf } from './keys.js';

const MAX_RIVALS = 8192;
/** A NAK names a PSN that may never have passed the capture, so its neighbours count too. */
const AROUND_NAK = [0, -1, 1, 2, 3, 4];

export class Pairing {
  /** The keys of unpaired flows, by the PSNs that they have sent, and the last two on each path. */
  private readonly askers = new Cache<number[]>(32_768);
  private readonly latest = new Cache<(number | undefined)[]>(4096);
  private readonly contested = new WeakSet<number[]>();

  constructor(private readonly table: ConnectionTable) {}

  senderOf(frame: CapturedFrame): End {
    if (frame.shape !== Shape.Opaque && frame.packet.traits & (Trait.Deth | Trait.SrdEth))
      return this.datagramSender(frame);
    if (frame.shape !== Shape.Opaque && frame.service === Service.Dc) return this.dynamicSender(frame);
    const { source, destination, packet, shape, isResponse } = frame;
    const key = keyOf(KeyKind.Flow, source, destination, packet.qpn);
    let end = this.table.find(key);
    const isRequest = shape !== Shape.Opaque && !isResponse && !frame.isCorrupted;
    if (isRequest && end?.requests?.isFarFrom(packet.psn)) {
      this.table.unbind(end.connection);
      end = undefined;
    }
    if (!end) {
      end = this.table.open(source, destination);
      end.peer.qpn = packet.qpn;
      this.table.bind(key, end);
    }
    if (end.qpn !== UNKNOWN_QPN || shape === Shape.Opaque || frame.service === Service.Uc) return end;
    if (isResponse) return this.pair(end, frame);
    if (!frame.isLost) this.remember(key, frame);
    return end;
  }

  private datagramSender({ source, destination, packet: { sourceQpn, qpn } }: CapturedFrame): End {
    const key = keyOf(KeyKind.Datagram, source, destination, sourceQpn, qpn);
    const reverse = keyOf(KeyKind.Datagram, destination, source, qpn, sourceQpn);
    return this.table.find(key) ?? this.openNamed([source, destination], [sourceQpn, qpn], [key, reverse]);
  }

  /** One connection for an initiator and a target's address: an answer does not say which target sent it. */
  private dynamicSender({ source, destination, packet, isResponse }: CapturedFrame): End {
    const [initiator, target] = isResponse ? [destination, source] : [source, destination];
    const qpn = isResponse ? packet.qpn : packet.sourceQpn;
    const key = keyOf(KeyKind.Dynamic, initiator, target, qpn);
    const end = this.table.find(key) ?? this.openNamed([initiator, target], [qpn, UNKNOWN_QPN], [key]);
    if (!isResponse && end.peer.qpn === UNKNOWN_QPN) end.peer.qpn = packet.qpn;
    return isResponse ? end.peer : end;
  }

  private openNamed(addresses: string[], qpns: number[], keys: number[]): End {
    const { connection } = this.table.open(addresses[0], addresses[1]);
    connection.pairing = 'headers';
    for (const end of connection.ends.toReversed()) {
      end.qpn = qpns[end.side];
      if (end.side < keys.length) this.table.bind(keys[end.side], end);
    }
    return connection.ends[0];
  }

  private remember(flow: number, { source, destination, packet }: CapturedFrame): void {
    const key = keyOf(KeyKind.Request, source, destination, packet.psn);
    const rivals = this.askers.get(key);
    if (!rivals) this.askers.set(key, [flow]);
    else if (rivals.at(-1) !== flow && rivals.push(flow) > MAX_RIVALS) rivals.splice(0, MAX_RIVALS / 2);
    const path = keyOf(KeyKind.Path, source, destination);
    const [last, before] = this.latest.get(path) ?? [];
    if (last !== flow) this.latest.set(path, [flow, this.unpaired(last) ? last : before]);
  }

  private unpaired(flow: number | undefined): End | undefined {
    const end = flow === undefined ? undefined : this.table.find(flow);
    return end?.qpn === UNKNOWN_QPN ? end : undefined;
  }

  /** Answers come in the order of their requests, so of several that sent a PSN the earliest is taken. */
  private pair(responder: End, { source, destination, packet }: CapturedFrame): End {
    const isNak = packet.kind === PacketKind.Acknowledge && !isAck(packet.syndrome);
    const candidate = (flow: number | undefined): End | undefined => {
      const end = this.unpaired(flow);
      return end?.connection === responder.connection ? undefined : end;
    };
    for (const offset of isNak ? AROUND_NAK : [0]) {
      const rivals = this.askers.get(keyOf(KeyKind.Request, destination, source, psnAdd(packet.psn, offset))) ?? [];
      while (rivals.length > 0 && !this.unpaired(rivals[0])) rivals.shift();
      const flow = rivals.find(candidate);
      const asker = candidate(flow);
      if (!asker) continue;
      const isGuess = this.contested.has(rivals) || rivals.some((each) => each !== flow && candidate(each));
      if (isGuess) this.contested.add(rivals);
      return this.join(asker, responder, isGuess);
    }
    const latest = new Set(this.latest.get(keyOf(KeyKind.Path, destination, source))?.map(candidate));
    const others = [...latest].filter((end) => end !== undefined);
    // The middle of a read, or of a segmented send that was cut, has PSNs that no request shows.
    const spanning = others.filter((end) => end.requests?.mayHaveJustSent(packet.psn));
    if (spanning.length > 0) return this.join(spanning[0], responder, spanning.length > 1);
    // Ends that disagree on the first PSN have none in common.
    return isNak && others.length === 1 ? this.join(others[0], responder, true) : responder;
  }

  private join(asker: End, responder: End, isGuess: boolean): End {
    const isOlder = asker.connection.stats.start <= responder.connection.stats.start;
    const [end, twin] = isOlder ? [asker.peer, responder] : [responder, asker.peer];
    this.table.merge(end, twin);
    end.connection.pairing = isGuess ? 'guess' : 'psn';
    return end;
  }
}
