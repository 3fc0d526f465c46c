import { Access, CompletionFlag, CompletionOpcode, Status } from '../../model/codes.js';
import { Counter } from '../../model/counters.js';
import { Extents } from '../../model/extents.js';
import { LIMITS } from '../../model/limits.js';
import { ReceiveWork } from '../../model/work.js';
import { Syndrome } from '../../wire/aeth.js';
import { MAX_BURST_PACKETS } from '../../wire/codec.js';
import { PacketKind, Trait } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import { packetCount } from '../../wire/psn.js';
import { MALFORMED_ENTRY, NO_RECEIVE, receiveTooShort, wrongQkey } from '../causes.js';
import type { RequestHandler, Timer } from '../port.js';
import { isMessageLength } from '../responder.js';
import { type Answer, AnswerQueue } from './answers.js';
import { FORGET_MS, isOfFlow, type SrdPort } from './port.js';
import { UNDECIDED, Verdicts } from './verdicts.js';

/** With the shortest timer code. The sender chooses its own wait. */
const NOT_READY = Syndrome.Rnr + 1;

const target = new Extents();

/** SRD: carries out each packet as it arrives, once. A refusal concerns that packet alone. */
export class SrdResponder implements RequestHandler {
  readonly expectedPsn = 0;
  /** By nonce. They outlast a reset, so that no late duplicate is delivered after one. */
  private readonly flows = new Map<number, Verdicts>();
  private readonly answers: AnswerQueue;
  private readonly receive = new ReceiveWork();
  private readonly idleTimer: Timer;
  /** Goes with the last refusal. */
  private cause = '';

  constructor(private readonly port: SrdPort) {
    this.answers = new AnswerQueue(port);
    this.idleTimer = port.createTimer(() => this.forgetSilent());
  }

  onRequest(packet: Packet): void {
    const { port, answers } = this;
    const { psn } = packet;
    const flow = this.flowOf(packet);
    if (flow === undefined) {
      port.noteDrop(packet, 'the queue pair has no room for more from this sender');
      return;
    }
    if (!flow.covers(psn, 1) || flow.at(psn) !== UNDECIDED) {
      port.counters[Counter.DuplicateRequest]++;
      if (flow.covers(psn, 1)) answers.add(flow, psn, 1);
      return;
    }
    const answer = answers.add(flow, psn, 1);
    const syndrome = this.admit(packet) || this.execute(packet, answer);
    // A read changes nothing here, so it needs no verdict, and its duplicate is served again.
    if (answer.mtu === 0) flow.set(psn, 1, syndrome);
    if (syndrome === NOT_READY) port.counters[Counter.SentRnr]++;
    if (syndrome !== Syndrome.Ack) port.noteRefusal(flow, this.cause);
  }

  /** Takes a burst of a write if nothing is amiss with it. If not, it must be offered packet by packet. */
  takeBurst(burst: Packet): boolean {
    const { psn, count, traits } = burst;
    const flow = this.flowOf(burst);
    if (!flow?.covers(psn, count) || !flow.areUndecided(psn, count)) return false;
    if (traits & Trait.Immediate || this.admit(burst) || this.findInWrite(burst)) return false;
    // If the copy is refused, the answer finds no verdicts, and sends nothing that the packets' own would not.
    if (!this.copyWrite(burst, this.answers.add(flow, psn, count))) return false;
    flow.set(psn, count, Syndrome.Ack);
    return true;
  }

  transmit(budget: number): number {
    return this.answers.transmit(budget);
  }

  sendDelayedAck(): boolean {
    return false;
  }

  flush(): void {
    const { port, receive } = this;
    while (port.takeReceive(receive)) port.completeDelivery(receive, Status.Flushed, this);
  }

  /** No flow has anything to do with the queue pair's own PSNs, and no receive is held from packet to packet. */
  start(): void {}

  reset(): void {}

  private flowOf(packet: Packet): Verdicts | undefined {
    const flow = this.flows.get(packet.nonce) ?? this.openFlow(packet);
    if (flow === undefined || !isOfFlow(packet, flow) || this.answers.isFull) return undefined;
    flow.wasHeard = true;
    flow.advanceTo(packet.oldestPsn);
    return flow;
  }

  private openFlow({ source, sourceQpn, nonce, oldestPsn }: Packet): Verdicts | undefined {
    if (this.flows.size === LIMITS.maxQp) return undefined;
    const flow = new Verdicts(source, sourceQpn, nonce, oldestPsn, this.answers);
    this.flows.set(nonce, flow);
    if (!this.idleTimer.running) this.idleTimer.start(FORGET_MS);
    return flow;
  }

  private forgetSilent(): void {
    for (const [nonce, flow] of this.flows) {
      if (!flow.wasHeard) this.flows.delete(nonce);
      flow.wasHeard = false;
    }
    if (this.flows.size > 0) this.idleTimer.start(FORGET_MS);
  }

  /** The syndrome that refuses the sender, or 0. */
  private admit({ qkey, traits, source }: Packet): number {
    const { port } = this;
    const { closure, attributes } = port;
    if (closure !== undefined) return this.refuse(Syndrome.BadQueuePair, closure);
    if (qkey !== (attributes.qkey | 0)) {
      port.portCounters[Counter.BadQkey]++;
      return this.refuse(Syndrome.BadQueuePair, wrongQkey(qkey, attributes.qkey));
    }
    if (traits & Trait.Send || port.knowsPeer(source)) return 0;
    return this.refuse(
      Syndrome.UnknownPeer,
      'reads and writes need an address handle for their sender, in this protection domain',
    );
  }

  private execute(packet: Packet, answer: Answer): number {
    if (packet.kind === PacketKind.ReadRequest) return this.executeRead(packet, answer);
    return packet.traits & Trait.Send ? this.executeSend(packet, answer) : this.executeWrite(packet, answer);
  }

  private executeSend(packet: Packet, answer: Answer): number {
    const { port, receive } = this;
    const { payloadLength } = packet;
    const syndrome = this.takeReceive(answer);
    if (syndrome !== 0) return syndrome;
    if (payloadLength > receive.list.length) {
      const cause = receiveTooShort(receive.list.length, payloadLength, false);
      return this.failReceive(answer, Status.LocalLength, Syndrome.InvalidRequest, cause);
    }
    if (!port.keys.findReceive(receive.list, 0, payloadLength, target))
      return this.failReceive(answer, Status.LocalProtection, Syndrome.RemoteOperation, port.keys.refusal);
    answer.faultSyndrome = Syndrome.RemoteOperation;
    port.copier.copy(packet.payload, target, answer, packet.psn);
    this.deliver(packet, receive, answer);
    return Syndrome.Ack;
  }

  private executeWrite(packet: Packet, answer: Answer): number {
    const { hasUnsolicitedWrites } = this.port;
    const hasImmediate = (packet.traits & Trait.Immediate) !== 0;
    if (hasImmediate && !packet.solicited && !hasUnsolicitedWrites)
      return this.refuse(
        Syndrome.FeatureMismatch,
        "the sender's queue pair has unsolicited writes, and this one has not",
      );
    const takesReceive = hasImmediate && !hasUnsolicitedWrites;
    const syndrome = this.findInWrite(packet) || (takesReceive ? this.takeReceive(answer) : 0);
    if (syndrome !== 0) return syndrome;
    this.copyWrite(packet, answer);
    if (hasImmediate) this.deliver(packet, takesReceive ? this.receive : undefined, answer);
    return Syndrome.Ack;
  }

  private executeRead({ remote, remoteLength, readMtu }: Packet, answer: Answer): number {
    const { keys, counters, mtu } = this.port;
    if (readMtu === 0 || readMtu > mtu)
      return this.refuse(
        Syndrome.InvalidRequest,
        `the MTUs differ: a read asks for packets of ${readMtu} bytes, and the MTU here is ${mtu}`,
      );
    if (remoteLength < 0 || remoteLength > MAX_BURST_PACKETS * readMtu)
      return this.refuse(Syndrome.InvalidRequest, `a read asks for more than ${MAX_BURST_PACKETS} packets at once`);
    if (!keys.findRemote(remote, 0, remoteLength, Access.RemoteRead, undefined)) return this.deny();
    counters[Counter.ReceivedReads]++;
    answer.mtu = readMtu;
    answer.count = packetCount(remoteLength, readMtu);
    answer.length = remoteLength;
    answer.source.setPast(remote, 0);
    return Syndrome.Ack;
  }

  /** No byte of a write lands unless all of it may. */
  private findInWrite({ remote, remoteLength, offset, payloadLength }: Packet): number {
    const { keys } = this.port;
    if (!isMessageLength(remoteLength) || offset < 0 || offset + payloadLength > remoteLength)
      return this.refuse(Syndrome.InvalidRequest, 'the packet lies outside its write');
    const isAllowed =
      (payloadLength === remoteLength || keys.findRemote(remote, 0, remoteLength, Access.RemoteWrite, undefined)) &&
      keys.findRemote(remote, offset, payloadLength, Access.RemoteWrite, target);
    return isAllowed ? 0 : this.deny();
  }

  private copyWrite(packet: Packet, answer: Answer): boolean {
    const { copier, counters } = this.port;
    if (!copier.copyPayload(packet.payload, target, answer, packet.psn)) return false;
    counters[Counter.WriteReceivedBytes] += packet.payloadLength;
    if (packet.traits & Trait.Last) counters[Counter.ReceivedWrites]++;
    return true;
  }

  private takeReceive(answer: Answer): number {
    const { port, receive } = this;
    if (!port.takeReceive(receive)) {
      port.counters[Counter.OutOfBuffer]++;
      return this.refuse(NOT_READY, NO_RECEIVE);
    }
    if (receive.status === Status.Success) return 0;
    return this.failReceive(answer, receive.status, Syndrome.RemoteOperation, MALFORMED_ENTRY);
  }

  private deliver(packet: Packet, receive: ReceiveWork | undefined, answer: Answer): void {
    const { traits } = packet;
    const completion = this.port.completeDelivery(receive, Status.Success, answer);
    completion.source = packet.source;
    completion.sourceQpn = packet.sourceQpn;
    completion.length = traits & Trait.Write ? packet.remoteLength : packet.payloadLength;
    if (traits & Trait.Write) completion.opcode = CompletionOpcode.ReceiveWrite;
    if (traits & Trait.Immediate) {
      completion.flags = CompletionFlag.Immediate;
      completion.immediate = packet.immediate;
    }
  }

  private failReceive(answer: Answer, status: Status, syndrome: Syndrome, cause: string): number {
    const { peer, peerQpn } = answer.flow as Verdicts;
    this.port.setCause(cause);
    const completion = this.port.completeDelivery(this.receive, status, answer);
    completion.source = peer;
    completion.sourceQpn = peerQpn;
    return this.refuse(syndrome, cause);
  }

  private deny(): number {
    this.port.counters[Counter.ResponderDenied]++;
    return this.refuse(Syndrome.RemoteAccess, this.port.keys.refusal);
  }

  private refuse(syndrome: number, cause: string): number {
    this.cause = cause;
    return syndrome;
  }
}
