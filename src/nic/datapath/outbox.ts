import { Extents } from '../../model/extents.js';
import type { Gid } from '../../model/gid.js';
import { Arena } from '../../os/memory.js';
import type { DmaClient } from '../../transport/port.js';
import { MAX_BURST_PACKETS, MAX_PAYLOAD_BYTES } from '../../wire/codec.js';
import type { Packet } from '../../wire/packet.js';
import { Segmenter } from '../../wire/segmenter.js';
import { type Dma, isInOwnSpace } from '../memory/dma.js';
import { OutgoingPacket, type Route } from '../routes/route.js';
import type { Run } from '../run.js';

/** The most packets that a queue pair sends before the next has its turn. */
export const TURN_PACKETS = MAX_BURST_PACKETS;

/** A batch takes no further turn past these, so that its payload is still in the cache when it is sent. */
const ENOUGH_PACKETS = 192;
const ENOUGH_BYTES = 128 << 10;
export const MAX_BATCH_PACKETS = ENOUGH_PACKETS + TURN_PACKETS;

/** The packets of one batch. Their payloads are copied in one call, and then each goes by its route. */
export class Outbox {
  /** For the routes that carry only single packets. */
  readonly segmenter = new Segmenter();
  private readonly batch: OutgoingPacket[] = [new OutgoingPacket()];
  private count = 0;
  /** A burst is one entry of the batch, and several of these. */
  private packets = 0;
  private bytes = 0;
  private readonly bounceBuffer = new Arena(ENOUGH_BYTES + TURN_PACKETS * MAX_PAYLOAD_BYTES);
  private bouncedBytes = 0;
  private readonly target = new Extents();

  constructor(
    private readonly address: Gid,
    private readonly dma: Dma,
  ) {}

  get hasRoomForTurn(): boolean {
    return this.packets < ENOUGH_PACKETS && this.bytes < ENOUGH_BYTES;
  }

  /** The packet that `post` will take. */
  get draft(): Packet {
    return this.batch[this.count].packet;
  }

  post(route: Route, sender: DmaClient | undefined, run: Run | undefined): void {
    const outgoing = this.batch[this.count++];
    if (this.count === this.batch.length) this.batch.push(new OutgoingPacket());
    const { packet } = outgoing;
    packet.source = this.address;
    outgoing.route = route;
    outgoing.sender = sender;
    outgoing.run = run;
    outgoing.isLost = false;
    this.bytes += packet.payloadLength;
    this.packets += packet.count;
    route.post(outgoing);
  }

  /** Counts a copy that sends no packet towards the batch's size. */
  charge(bytes: number): void {
    this.packets++;
    this.bytes += bytes;
  }

  /** For a route: plans the copy of a packet's payload into its frame. The packet is `outgoing`, or part of that. */
  gather(outgoing: OutgoingPacket, packet: Packet, arena: Arena, offset: number): void {
    if (packet.payloadLength === 0) return;
    this.target.setWithin(arena, offset, packet.payloadLength);
    this.dma.copy(packet.payload, this.target, outgoing, outgoing.packet.psn);
  }

  /** For a route: brings a payload into this process, since no system call copies between two others. */
  bounce(outgoing: OutgoingPacket): void {
    const { payload, payloadLength } = outgoing.packet;
    if (isInOwnSpace(payload)) return;
    this.gather(outgoing, outgoing.packet, this.bounceBuffer, this.bouncedBytes);
    payload.setWithin(this.bounceBuffer, this.bouncedBytes, payloadLength);
    this.bouncedBytes += payloadLength;
  }

  /** Sends the batch. The payload of a packet that stays in the NIC is valid until the next `post`. */
  dispatch(): void {
    const { batch, count } = this;
    if (this.dma.finish()) for (const sent of batch.slice(0, count)) if (sent.isLost) sent.route?.withdraw(sent);
    for (let index = 0; index < count; index++) batch[index].route?.dispatch(batch[index]);
    this.count = 0;
    this.packets = 0;
    this.bytes = 0;
    this.bouncedBytes = 0;
  }
}
