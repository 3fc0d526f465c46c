import { type Direction, FrameCopy } from '../../links/frame-copy.js';
import { Counter } from '../../model/counters.js';
import { Arena } from '../../os/memory.js';
import { MAX_FRAME_BYTES } from '../../wire/codec.js';
import { nameOf } from '../../wire/names.js';
import type { Packet } from '../../wire/packet.js';
import type { Nic } from '../nic.js';
import type { Capture } from '../observation/capture.js';
import type { Run } from '../run.js';
import type { Faults } from './faults.js';
import { type InterceptedPacket, noteOf, type PacketHandler, Stage } from './stages.js';

/** The slow way, for a run with faults or a capture: its packets become frames, and each passes its rules once. */
export class Interceptor {
  private readonly stages: Stage[] = [];
  private readonly entrance: PacketHandler;
  /** Where a payload waits for its copy. */
  private readonly landing = new Arena(MAX_FRAME_BYTES);

  constructor(
    private readonly nic: Nic,
    private readonly run: Run,
    private readonly faults: Faults | undefined,
    private readonly capture: Capture | undefined,
  ) {
    this.entrance = (faults?.onPackets ?? []).reduceRight((next: PacketHandler, trigger) => {
      this.stages.unshift(new Stage(trigger, nic.engine.timers, next, this.lose));
      return this.stages[0].pass;
    }, this.exit);
  }

  send(packet: Packet): void {
    const { nic, run } = this;
    this.enter(packet, 'out', (frame) => {
      const { outbox } = nic.engine;
      if (outbox.leavesNic(frame.destination)) outbox.sendCopy(frame, run);
      if (outbox.staysInNic(frame.destination)) this.land(frame, (copy) => nic.demultiplexer.deliver(copy, run));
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

  private enter(packet: Packet, direction: Direction, arrive: InterceptedPacket['arrive']): void {
    const isInternal = direction === 'out' && this.nic.demultiplexer.runAt(packet) === this.run;
    const intercepted = { frame: FrameCopy.of(packet), name: nameOf(packet), direction, isInternal, notes: [], arrive };
    const [outage] = this.faults?.outages ?? [];
    if (outage) this.lose({ ...intercepted, notes: [noteOf(outage.action, outage.text)] });
    else this.entrance(intercepted);
  }

  private readonly exit = (packet: InterceptedPacket): void => {
    this.record(packet);
    packet.arrive(packet.frame);
  };

  private readonly lose = (packet: InterceptedPacket): void => {
    const { name, frame, notes } = packet;
    this.record(packet);
    this.run.explain(`a ${name} packet from ${frame.source} to ${frame.destination} is lost: ${notes.at(-1)}`);
  };

  private record({ frame, direction, notes }: InterceptedPacket): void {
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
