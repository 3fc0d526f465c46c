import { Access } from '../../model/codes.js';
import { Fifo, Pool } from '../../model/collections.js';
import { Counter } from '../../model/counters.js';
import { KeyedAddress } from '../../model/work.js';
import { Syndrome } from '../../wire/aeth.js';
import { kindAt, MESSAGE_KINDS, PacketKind, Service } from '../../wire/opcodes.js';
import { type Psn, psnAdd } from '../../wire/psn.js';
import { MEMORY_GONE } from '../causes.js';
import type { DmaClient } from '../port.js';
import type { SrdPort } from './port.js';
import { UNDECIDED, type Verdicts } from './verdicts.js';

/** Far more than honest senders' windows let wait. */
const MOST_WAITING = 65_536;

const READ_RESPONSE = MESSAGE_KINDS[PacketKind.ReadResponseOnly];

/** What is owed to a packet or a burst: its verdict, or the data of a read. It hears of a fault in the payload's copy. */
export class Answer implements DmaClient {
  next: Answer | undefined = undefined;
  flow: Verdicts | undefined = undefined;
  psn: Psn = 0;
  count = 0;
  /** Of a read; 0 for a verdict. */
  mtu = 0;
  readonly source = new KeyedAddress();
  length = 0;
  sent = 0;
  /** The verdict if the memory has gone. */
  faultSyndrome = Syndrome.RemoteAccess;

  constructor(private readonly port: SrdPort) {}

  onMemoryFault(psn: Psn): void {
    const flow = this.flow as Verdicts;
    this.port.noteRefusal(flow, MEMORY_GONE);
    this.port.failDelivery(this);
    if (flow.covers(psn, 1)) flow.set(psn, 1, this.faultSyndrome);
  }
}

/** Answers leave in the order of their requests, which is how a sender tells a loss. */
export class AnswerQueue {
  private readonly pool = new Pool(() => new Answer(this.port));
  private readonly waiting = new Fifo<Answer>();

  constructor(private readonly port: SrdPort) {}

  get isFull(): boolean {
    return this.waiting.size >= MOST_WAITING;
  }

  /** A verdict is read only as it leaves, by when the copies behind it are done. */
  add(flow: Verdicts, psn: Psn, count: number): Answer {
    const answer = this.pool.take();
    answer.flow = flow;
    answer.psn = psn;
    answer.count = count;
    answer.mtu = 0;
    answer.sent = 0;
    answer.faultSyndrome = Syndrome.RemoteAccess;
    this.waiting.push(answer);
    this.port.wake();
    return answer;
  }

  transmit(budget: number): number {
    const { waiting } = this;
    let sent = 0;
    while (sent < budget && waiting.size > 0) {
      const answer = waiting.oldest as Answer;
      sent += answer.mtu === 0 ? this.sendVerdicts() : this.sendData(answer, budget - sent);
    }
    return sent;
  }

  failRead(flow: Verdicts, psn: Psn): void {
    this.port.noteRefusal(flow, MEMORY_GONE);
    if (!flow.covers(psn, 1)) return;
    flow.set(psn, 1, Syndrome.RemoteAccess);
    this.add(flow, psn, 1);
  }

  /** One acknowledgement serves successive PSNs with the same verdict. */
  private sendVerdicts(): number {
    const { waiting } = this;
    const { psn } = waiting.oldest as Answer;
    const flow = (waiting.oldest as Answer).flow as Verdicts;
    const syndrome = flow.at(psn);
    let count = 0;
    for (let answer = waiting.oldest; answer?.flow === flow && answer.mtu === 0; answer = waiting.oldest) {
      if (answer.psn !== psnAdd(psn, count) || flow.at(answer.psn) !== syndrome) break;
      count++;
      answer.psn = psnAdd(answer.psn, 1);
      if (--answer.count === 0) this.pool.give(waiting.shift() as Answer);
    }
    // The sender has passed them meanwhile.
    if (syndrome === UNDECIDED) return 0;
    const packet = this.port.draftOn(flow, Service.Srd | PacketKind.Acknowledge, psn);
    packet.syndrome = syndrome;
    packet.msn = count;
    this.port.send(flow);
    return 1;
  }

  private sendData(answer: Answer, most: number): number {
    const { port } = this;
    const { mtu, sent } = answer;
    const flow = answer.flow as Verdicts;
    const psn = psnAdd(answer.psn, sent);
    const isLast = answer.count - sent <= most;
    const packet = port.draftOn(flow, Service.Srd | kindAt(READ_RESPONSE, sent === 0, isLast), psn);
    packet.count = isLast ? answer.count - sent : most;
    packet.mtu = mtu;
    packet.payloadLength = isLast ? answer.length - sent * mtu : most * mtu;
    const isOpen = port.keys.findRemote(
      answer.source,
      sent * mtu,
      packet.payloadLength,
      Access.RemoteRead,
      packet.payload,
    );
    answer.sent += packet.count;
    if (isLast || !isOpen) this.pool.give(this.waiting.shift() as Answer);
    if (!isOpen) {
      this.failRead(flow, psn);
      return 0;
    }
    port.counters[Counter.ReadResponseBytes] += packet.payloadLength;
    port.send(flow);
    return packet.count;
  }
}
