import { Batch } from '../../model/collections.js';
import { Counter, type Counters } from '../../model/counters.js';
import { Arena } from '../../os/memory.js';
import { MAX_ETHERNET_FRAME_BYTES } from '../../wire/ethernet.js';
import type { Engine } from '../datapath/engine.js';
import { TURN_PACKETS } from '../datapath/outbox.js';
import { Quota } from '../resources.js';
import type { Run } from '../run.js';
import { Flow, type FlowRequest } from './flow.js';
import type { EthernetFrame } from './frame.js';
import type { RawQueuePair } from './raw-queue-pair.js';
import { IndirectionTable } from './rss.js';

export const MAX_FLOWS = 4096;
export const MAX_TABLES = 1024;

/** A run's Ethernet beyond the NIC: a replayed capture or a TAP device. */
export interface Uplink {
  close(): void;
  /** The run has a new flow. */
  onFlow?(): void;
  /** One of the run's queue pairs has sent these bytes. */
  send?(arena: Arena, offset: number, length: number): void;
}

class Delivery {
  qp!: RawQueuePair;
  hash = 0;
  tag = 0;
}

const UNSTEERED = 'a frame is dropped: no flow steers it to a queue';

const hasReceive = (qp: RawQueuePair): boolean => qp.hasReceive;

/** With an uplink, a program does not hear its own frames, as on a real wire. A forwarder would loop them. */
const isOwn = ({ kind, qp }: Flow, sender: RawQueuePair): boolean =>
  kind !== 'sniffer' && (qp === sender || (qp?.pd === sender.pd && qp.run.uplink !== undefined));

/** The NIC's raw Ethernet side: it hands each frame to the queues whose flows ask for it. RoCE does not pass here. */
export class EthernetSwitch {
  readonly quotas = { flow: new Quota('flows', MAX_FLOWS), table: new Quota('indirection tables', MAX_TABLES) };
  flows: readonly Flow[] = [];
  private readonly deliveries = new Batch(() => new Delivery());
  private outgoing: Arena | undefined = undefined;

  constructor(
    readonly engine: Engine,
    readonly counters: Counters,
  ) {}

  /** Where a queue pair gathers the frames of its turn. Most NICs never need it. */
  get arena(): Arena {
    this.outgoing ??= new Arena(TURN_PACKETS * MAX_ETHERNET_FRAME_BYTES);
    return this.outgoing;
  }

  /** A flow that drops may belong to a run alone. */
  createFlow(owner: RawQueuePair | Run, request: FlowRequest): Flow {
    const [run, qp] = 'run' in owner ? [owner.run, owner] : [owner, undefined];
    const flow = new Flow(this.quotas.flow, run, qp, request, (gone) => {
      this.flows = this.flows.filter((other) => other !== gone);
    });
    this.flows = this.flows.toSpliced(this.flows.findLastIndex(({ rank }) => rank <= flow.rank) + 1, 0, flow);
    run.uplink?.onFlow?.();
    return flow;
  }

  createTable(queues: readonly RawQueuePair[]): IndirectionTable {
    return new IndirectionTable(this.quotas.table, queues);
  }

  /** A frame from one of the NIC's queue pairs. It can reach all others, of any run. */
  forward(frame: EthernetFrame, sender: RawQueuePair): void {
    this.steer(frame, sender, undefined);
    if (this.deliveries.count === 0 && !sender.run.uplink?.send) sender.run.explain(UNSTEERED);
    this.deliver(frame);
  }

  /** A frame from a run's uplink, for that run alone. With `mayWait`, false if a queue has no receive for it yet. */
  admit(frame: EthernetFrame, run: Run, mayWait: boolean): boolean {
    const { deliveries } = this;
    this.steer(frame, undefined, run);
    for (let index = 0; mayWait && index < deliveries.count; index++) {
      const { qp } = deliveries.items[index];
      if (qp.attributes.state !== 'error' && !qp.hasReceive) return false;
    }
    if (deliveries.count === 0) run.explain(UNSTEERED);
    this.deliver(frame);
    return true;
  }

  /** Whether a flow of the run leads to a posted receive. */
  isListening(run: Run): boolean {
    return this.flows.some(({ qp }) => qp?.run === run && (qp.rss?.table.queues.some(hasReceive) ?? qp.hasReceive));
  }

  private steer(frame: EthernetFrame, sender: RawQueuePair | undefined, run: Run | undefined): void {
    const { flows } = this;
    this.deliveries.count = 0;
    let trap: Flow | undefined;
    for (let index = 0; index < flows.length; index++) {
      const flow = flows[index];
      if (trap !== undefined && flow.rank !== trap.rank) return;
      if (trap !== undefined && flow.signature !== trap.signature) continue;
      if (run !== undefined && flow.run !== run) continue;
      if ((sender !== undefined && isOwn(flow, sender)) || !flow.takes(frame)) continue;
      if (flow.traps) trap = flow;
      if (flow.qp !== undefined && !flow.drops) this.plan(frame, flow.qp, flow.tag);
    }
  }

  /** A queue gets one copy, however many flows lead to it. */
  private plan(frame: EthernetFrame, target: RawQueuePair, tag: number): void {
    const { deliveries } = this;
    const { rss } = target;
    const hash = rss === undefined ? 0 : rss.hash(frame);
    const qp = rss === undefined ? target : rss.queueFor(hash);
    for (let index = 0; index < deliveries.count; index++) if (deliveries.items[index].qp === qp) return;
    const delivery = deliveries.add();
    delivery.qp = qp;
    delivery.hash = hash;
    delivery.tag = tag;
  }

  private deliver(frame: EthernetFrame): void {
    const { deliveries } = this;
    if (deliveries.count === 0) this.counters[Counter.Foreign]++;
    else frame.outer.verify();
    for (let index = 0; index < deliveries.count; index++) {
      const { qp, hash, tag } = deliveries.items[index];
      qp.onFrame(frame, hash, tag);
    }
  }
}
