import { type Direction, FrameCopy } from '../../links/frame-copy.js';
import { Counter } from '../../model/counters.js';
import { Arena } from '../../os/memory.js';
import { MAX_FRAME_BYTES } from '../../wire/codec.js';
import { nameOf } from '../../wire/names.js';
import type { Packet } from '../../wire/packet.js';
import type { Capture } from '../capture.js';
import type { Nic } from '../nic.js';
import type { Run } from '../run.js';
import type { Faults } from './faults.js';
import { noteOf, type Outlet, type Passage, Stage } from './stages.js';

/** The slow way, for a run with faults or a capture: its packets become frames, and each passes its rules once. */
export class Tap {
  private readonly stages: Stage[] = [];
  private readonly entrance: Outlet;
  /** Where a payload waits for its copy. */
  private readonly landing = new Arena(MAX_FRAME_BYTES);

  constructor(
    private readonly nic: Nic,
    private readonly run: Run,
    private readonly faults: Faults | undefined,
    private readonly capture: Capture | undefined,
  ) {
    this.entrance = (faults?.onPackets ?? []).reduceRight((next: Outlet, trigger) => {
      this.stages.unshift(new Stage(trigger, nic.engine.timers, next, this.lose));
      return this.stages[0].pass;
    }, this.exit);
  }

  send(packet: Packet): void {
    const { nic, run } = this;
    this.enter(packet, 'out', (frame) => {
      const { outbox } = nic.engine;
      if (outbox.leavesNic(frame.destination)) outbox.sendCopy(frame, run);
      if (outbox.staysInNic(frame.destination)) this.land(frame, (copy) => nic.switchboard.deliver(copy, run));
    });
  }

  receive(packet: Packet, take: (packet: Packet) => void): void {
    this.enter(packet, 'in', (frame) => this.land(frame, take));
  }

  /** What is held arrives, so that ending a run loses nothing. */
  close(): void {
    for (const stage of this.stages) stage.flush();
    this.capture?.file.end();
  }

  private enter(packet: Packet, direction: Direction, arrive: Passage['arrive']): void {
    const isInternal = direction === 'out' && this.nic.switchboard.runAt(packet) === this.run;
    const passage = { frame: FrameCopy.of(packet), name: nameOf(packet), direction, isInternal, notes: [], arrive };
    const [outage] = this.faults?.outages ?? [];
    if (outage) this.lose({ ...passage, notes: [noteOf(outage.action, outage.text)] });
    else this.entrance(passage);
  }

  private readonly exit = (passage: Passage): void => {
    this.record(passage);
    passage.arrive(passage.frame);
  };

  private readonly lose = (passage: Passage): void => {
    const { name, frame, notes } = passage;
    this.record(passage);
    this.run.explain(`a ${name} packet from ${frame.source} to ${frame.destination} is lost: ${notes.at(-1)}`);
  };

  private record({ frame, direction, notes }: Passage): void {
    this.capture?.record(frame, direction, notes);
  }

  private land(frame: FrameCopy, take: (packet: Packet) => void): void {
    if (frame.flippedBit >= 0) {
      this.nic.counters[Counter.BadIcrc]++;
      this.run.explain(`a packet from ${frame.source} is dropped: its ICRC is wrong, since a fault rule corrupted it`);
      return;
    }
    take(frame.toPacket(this.landing));
    this.nic.engine.dma.finish();
  }
}
