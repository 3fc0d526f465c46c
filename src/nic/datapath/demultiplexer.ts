import type { FrameCopy } from '../../links/frame-copy.js';
import { DEFAULT_PKEY, MULTICAST_QPN } from '../../model/attributes.js';
import { Counter } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import { hex } from '../../model/text.js';
import { Arena } from '../../os/memory.js';
import { GSI_QPN } from '../../wire/cm.js';
import { MAX_FRAME_BYTES } from '../../wire/codec.js';
import { nameOf } from '../../wire/names.js';
import { Service, Trait } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import { Segmenter } from '../../wire/segmenter.js';
import type { Nic } from '../nic.js';
import { whyRejected } from '../observation/diagnosis.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { Run } from '../run.js';

/** The low 15 bits name the partition. We are a full member, so we also hear limited ones. */
const PARTITION_MASK = 0x7fff;

const isInPartition = ({ pkey }: Packet): boolean => (pkey & PARTITION_MASK) === (DEFAULT_PKEY & PARTITION_MASK);

/** Hands each packet to its queue pair, through the interceptor of that one's run if there is one. */
export class Demultiplexer {
  /** They also hear of dropped packets that are nobody's. */
  readonly explainingRuns = new Set<Run>();
  private readonly unpacked = new Arena(MAX_FRAME_BYTES);
  private readonly segmenter = new Segmenter();

  constructor(private readonly nic: Nic) {}

  /** `from` is the run whose rules the packet has passed, if it has passed any of this NIC's. */
  deliver(packet: Packet, from: Run | undefined): void {
    if (packet.count > 1) this.deliverBurst(packet, from);
    else if (!this.isReachedBy(packet)) this.dropAtPort(packet);
    else if (!isInPartition(packet)) this.drop(packet, from, Counter.BadPkey);
    else if (packet.destination.isMulticast) this.deliverToGroup(packet, from);
    else if (packet.qpn === GSI_QPN) this.deliverToManager(packet, from);
    else this.deliverTo(this.nic.queuePairs.get(packet.qpn), packet, from);
  }

  /** False if its queue pair does not take it as one, which has then had no effect. */
  deliverWhole(burst: Packet): boolean {
    const qp = this.isReachedBy(burst) ? this.nic.queuePairs.get(burst.qpn) : undefined;
    return qp !== undefined && qp.run.interceptor === undefined && isInPartition(burst) && qp.receiveBurst(burst);
  }

  /** Turns a frame that has passed the rules of `run` into a packet again, unless they have corrupted it. */
  unpack(frame: FrameCopy, run: Run, take: (packet: Packet) => void): void {
    if (frame.flippedBit >= 0) {
      this.nic.counters[Counter.BadIcrc]++;
      run.explain(`a packet from ${frame.source} is dropped: its ICRC is wrong, since a fault rule corrupted it`);
      return;
    }
    take(frame.toPacket(this.unpacked));
    this.nic.engine.dma.finish();
  }

  onUnreadable(source: Gid): void {
    this.explainToAll(`a packet from ${source} is dropped: it is malformed, or its ICRC is wrong`);
  }

  /** For a packet whose run is not known. */
  explainToAll(line: string): void {
    for (const run of this.explainingRuns) run.explain(line);
  }

  /** The run that a packet is for, if it is for one of this NIC. */
  runAt(packet: Packet): Run | undefined {
    const { port, cm, queuePairs } = this.nic;
    if (!packet.destination.equals(port.address)) return undefined;
    return packet.qpn === GSI_QPN ? cm.runAt(packet) : queuePairs.get(packet.qpn)?.run;
  }

  private isReachedBy({ source }: Packet): boolean {
    return this.nic.port.isConnected || source.equals(this.nic.port.address);
  }

  private deliverBurst(burst: Packet, from: Run | undefined): void {
    const { segmenter } = this;
    if (this.deliverWhole(burst)) return;
    for (let packet = segmenter.first(burst); packet; packet = segmenter.next()) this.deliver(packet, from);
  }

  private deliverTo(qp: QueuePair | undefined, packet: Packet, from: Run | undefined): void {
    if (qp?.run.interceptor !== undefined && qp.run !== from) this.intercept(qp, packet);
    else if (!qp?.receive(packet)) this.reject(qp, packet, from);
  }

  private reject(qp: QueuePair | undefined, packet: Packet, from: Run | undefined): void {
    this.drop(packet, from, Counter.Foreign);
    if (packet.traits & Trait.SrdEth && qp?.service !== Service.Srd) this.nic.srdRefusals.add(packet, from);
  }

  private intercept(qp: QueuePair, packet: Packet): void {
    qp.run.interceptor?.receive(packet, qp, (copy) => {
      if (qp === this.nic.queuePairs.get(qp.number)) this.deliverTo(qp, copy, qp.run);
    });
  }

  private deliverToManager(packet: Packet, from: Run | undefined): void {
    const { cm } = this.nic;
    const run = cm.runAt(packet);
    if (run?.interceptor && run !== from) run.interceptor.receive(packet, undefined, (copy) => cm.receive(copy));
    else cm.receive(packet);
  }

  private deliverToGroup(packet: Packet, from: Run | undefined): void {
    const members = this.nic.multicast.membersOf(packet.destination);
    if (packet.qpn !== MULTICAST_QPN) this.drop(packet, from, Counter.Foreign);
    else
      for (let index = 0; index < members.length; index++) {
        const qp = members[index];
        const isOwn = packet.sourceQpn === qp.number && packet.source.equals(qp.address);
        if (!(isOwn && qp.request.ignoresOwnMulticast)) this.deliverTo(qp, packet, from);
      }
  }

  private dropAtPort({ source }: Packet): void {
    if (this.explainingRuns.size > 0) this.explainToAll(`a packet from ${source} is lost: ${this.nic.port.obstacle}`);
  }

  private drop(packet: Packet, from: Run | undefined, counter: Counter.BadPkey | Counter.Foreign): void {
    this.nic.counters[counter]++;
    if (this.explainingRuns.size === 0) return;
    const line = `a ${nameOf(packet)} packet from ${packet.source} is dropped: ${this.whyDropped(packet, counter)}`;
    const concerned = new Set([from, this.runAt(packet)].filter((run) => run !== undefined));
    for (const run of concerned.size > 0 ? concerned : this.explainingRuns) run.explain(line);
  }

  private whyDropped({ pkey, qpn, opcode, source, destination }: Packet, counter: Counter): string | undefined {
    if (counter === Counter.BadPkey) return `its P_Key is ${hex(pkey)}, and the port has only ${hex(DEFAULT_PKEY)}`;
    if (!destination.isMulticast) return whyRejected(this.nic, qpn, opcode & Service.Mask, source);
    return qpn === MULTICAST_QPN
      ? 'a member of its group is not ready'
      : `a group takes only queue pair ${hex(MULTICAST_QPN)}`;
  }
}
