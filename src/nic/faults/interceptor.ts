import { FrameCopy } from '../../links/frame-copy.js';
import type { Gid } from '../../model/gid.js';
import type { Direction } from '../../wire/capture/packet.js';
import { nameOf } from '../../wire/names.js';
import type { Packet } from '../../wire/packet.js';
import type { Nic } from '../nic.js';
import type { QueuePair } from '../queues/queue-pair.js';
import { InterceptedRoute } from '../routes/intercepted.js';
import type { Route } from '../routes/route.js';
import type { Run } from '../run.js';
import { type End, type InterceptedPacket, noteOf, Stage } from './stages.js';
import type { Trigger } from './trigger.js';

/** The connection manager's packets have no `qp`. */
const endAt = ({ place }: Run, direction: Direction, peer: Gid, qp: QueuePair | undefined): End => ({
  place,
  direction,
  peer,
  qpn: qp?.number,
  owner: qp?.owner,
});

/** Where faults act on packets. Each packet from or to the run is encoded, passes its rules once, and is captured. */
export class Interceptor {
  /** In the order of their rules' ids. */
  private stages: readonly Stage[] = [];

  constructor(
    private readonly nic: Nic,
    private readonly run: Run,
  ) {}

  /** What a rule that has gone still holds goes on its way. */
  useRules(triggers: readonly Trigger[]): void {
    const before = this.stages;
    this.stages = triggers.map((trigger) => before.find((stage) => stage.trigger === trigger) ?? this.stageOf(trigger));
    for (const stage of before) if (!this.stages.includes(stage)) stage.flush();
  }

  wrap(route: Route, sender: QueuePair | undefined): Route {
    return new InterceptedRoute(route, this.nic.engine.outbox, this, sender);
  }

  send(packet: Packet, route: Route, sender: QueuePair | undefined): void {
    const { run } = this;
    const { group } = run;
    const { source, destination } = packet;
    const receiver = group.memberAt(destination);
    const mayReachOtherDevice = destination.isMulticast ? group.members.length > 1 : receiver && receiver !== run;
    if (mayReachOtherDevice) group.passed.add(packet);
    const ends = [endAt(run, 'out', destination, sender)];
    if (receiver?.nic && receiver.nic.demultiplexer.runAt(packet) === receiver)
      ends.push(endAt(receiver, 'in', source, receiver.nic.queuePairs.get(packet.qpn)));
    this.intercept(packet, { direction: 'out', ends, arrive: (frame) => route.sendFrame(frame, run) });
  }

  receive(packet: Packet, receiver: QueuePair | undefined, take: (packet: Packet) => void): void {
    const { run, nic } = this;
    const { source, destination } = packet;
    const ends = [endAt(run, 'in', source, receiver)];
    const arrive = (frame: FrameCopy): void => nic.demultiplexer.unpack(frame, run, take);
    const sender = destination.isMulticast ? run.group.memberAt(source) : undefined;
    if (run.faults?.outage || !run.group.passed.has(packet)) {
      this.intercept(packet, { direction: 'in', ends, arrive });
    } else if (sender) {
      // Only now is it known whom it reaches.
      const origin = endAt(sender, 'out', destination, sender.nic?.queuePairs.get(packet.sourceQpn));
      ends.push({ ...origin, peer: nic.port.address });
      this.intercept(packet, { direction: 'in', ends, origin, arrive });
    } else {
      take(packet);
    }
  }

  /** Packets that a rule has delayed arrive now, so that ending a run loses nothing. */
  flush(): void {
    for (const stage of this.stages) stage.flush();
  }

  private stageOf(trigger: Trigger): Stage {
    return new Stage(trigger, this.nic.engine.timers, {
      next: (packet) => this.passOn(packet, trigger.id),
      lose: (packet) => this.drop(packet),
      onMoment: () => this.run.group.rules.onMoment(trigger),
    });
  }

  private intercept(packet: Packet, way: Omit<InterceptedPacket, 'frame' | 'name' | 'notes'>): void {
    const intercepted = { ...way, frame: FrameCopy.of(packet), name: nameOf(packet), notes: [] };
    const outage = this.run.faults?.outage;
    // Linux ends the connections of a device before it lets that go.
    const isFarewell = outage?.action === 'unplug' && intercepted.name === 'cm' && way.direction === 'out';
    if (outage && !isFarewell) this.drop({ ...intercepted, notes: [noteOf(outage.action, outage.text)] });
    else this.passOn(intercepted, 0);
  }

  private passOn(packet: InterceptedPacket, lastId: number): void {
    const stage = this.stages.find(({ trigger }) => trigger.id > lastId);
    const { frame, direction, notes, origin } = packet;
    if (stage) {
      stage.pass(packet);
    } else {
      if (!origin || notes.length > 0) this.run.group.capture?.record(frame, direction, notes);
      packet.arrive(frame);
    }
  }

  private drop({ name, frame, direction, notes }: InterceptedPacket): void {
    this.run.group.capture?.record(frame, direction, notes);
    this.run.explain(`a ${name} packet from ${frame.source} to ${frame.destination} is lost: ${notes.at(-1)}`);
  }
}
