import { type Direction, FrameCopy } from '../../links/frame-copy.js';
import { nameOf } from '../../wire/names.js';
import type { Packet } from '../../wire/packet.js';
import type { Nic } from '../nic.js';
import type { Capture } from '../observation/capture.js';
import { InterceptedRoute } from '../routes/intercepted.js';
import type { Route } from '../routes/route.js';
import type { Run } from '../run.js';
import type { Faults } from './faults.js';
import { type InterceptedPacket, noteOf, type PacketHandler, Stage } from './stages.js';

/** Where faults act on packets. Each packet from or to the run is encoded, passes its rules once, and is captured. */
export class Interceptor {
  private readonly stages: Stage[] = [];
  private readonly firstStage: PacketHandler;
  private readonly wrapped = new WeakMap<Route, Route>();

  constructor(
    private readonly nic: Nic,
    private readonly run: Run,
    private readonly faults: Faults | undefined,
    private readonly capture: Capture | undefined,
  ) {
    this.firstStage = (faults?.onPackets ?? []).reduceRight((next: PacketHandler, trigger) => {
      this.stages.unshift(new Stage(trigger, nic.engine.timers, next, this.drop));
      return this.stages[0].pass;
    }, this.forward);
  }

  wrap(route: Route): Route {
    if (!this.wrapped.has(route)) this.wrapped.set(route, new InterceptedRoute(route, this.nic.engine.outbox, this));
    return this.wrapped.get(route) as Route;
  }

  send(packet: Packet, route: Route): void {
    const { group } = this.run;
    const { destination } = packet;
    const receiver = group.memberAt(destination);
    const mayReachOtherDevice = destination.isMulticast ? group.members.length > 1 : receiver && receiver !== this.run;
    if (mayReachOtherDevice) group.passed.add(packet);
    const isInternal = receiver !== undefined && receiver.nic?.demultiplexer.runAt(packet) === receiver;
    this.intercept(packet, 'out', isInternal, (frame) => route.sendFrame(frame, this.run));
  }

  receive(packet: Packet, take: (packet: Packet) => void): void {
    if (!this.faults?.outages.size && this.run.group.passed.has(packet)) take(packet);
    else this.intercept(packet, 'in', false, (frame) => this.nic.demultiplexer.unpack(frame, this.run, take));
  }

  /** Packets that a rule has delayed arrive now, so that ending a run loses nothing. */
  flush(): void {
    for (const stage of this.stages) stage.flush();
  }

  private intercept(
    packet: Packet,
    direction: Direction,
    isInternal: boolean,
    arrive: InterceptedPacket['arrive'],
  ): void {
    const intercepted = { frame: FrameCopy.of(packet), name: nameOf(packet), direction, isInternal, notes: [], arrive };
    const [outage] = this.faults?.outages ?? [];
    if (outage) this.drop({ ...intercepted, notes: [noteOf(outage.action, outage.text)] });
    else this.firstStage(intercepted);
  }

  private readonly forward = ({ frame, direction, notes, arrive }: InterceptedPacket): void => {
    this.capture?.record(frame, direction, notes);
    arrive(frame);
  };

  private readonly drop = ({ name, frame, direction, notes }: InterceptedPacket): void => {
    this.capture?.record(frame, direction, notes);
    this.run.explain(`a ${name} packet from ${frame.source} to ${frame.destination} is lost: ${notes.at(-1)}`);
  };
}
