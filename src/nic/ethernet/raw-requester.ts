import { Access, Opcode, SendFlag, Status } from '../../model/codes.js';
import { Batch } from '../../model/collections.js';
import { Counter } from '../../model/counters.js';
import { Extents } from '../../model/extents.js';
import type { DmaClient } from '../../transport/port.js';
import { type Request, Requester } from '../../transport/requester.js';
import { FRAME_SIZES, isFrameLength } from '../../wire/ethernet.js';
import type { Psn } from '../../wire/psn.js';
import { EthernetFrame } from './frame.js';
import type { RawQueuePair } from './raw-queue-pair.js';
import type { EthernetSwitch } from './switch.js';

/** A frame on its way into the switch's arena. */
class Gathered implements DmaClient {
  sender!: DmaClient;
  offset = 0;
  length = 0;
  sendFlags = 0;
  isLost = false;

  onMemoryFault(psn: Psn): void {
    this.isLost = true;
    this.sender.onMemoryFault(psn);
  }
}

const gathered = new Batch(() => new Gathered());
const frame = new EthernetFrame();
const from = new Extents();
const to = new Extents();

/** Each request is one Ethernet frame, headers and all. It is complete once it has been read. */
export class RawRequester extends Requester {
  private readonly ethernet: EthernetSwitch;

  constructor(private readonly qp: RawQueuePair) {
    super(qp);
    this.ethernet = qp.nic.ethernet;
  }

  /** It puts nothing in the outbox, which therefore cannot end a batch; so a full turn waits for the next one. */
  transmit(budget: number): number {
    const { engine } = this.ethernet;
    gathered.count = 0;
    for (let offset = 0; gathered.count < budget; ) {
      const request = this.nextToSend();
      if (request === undefined) break;
      offset += this.gather(request, offset);
    }
    if (gathered.count === 0) return 0;
    engine.dma.finish();
    for (let index = 0; index < gathered.count; index++) this.send(gathered.items[index]);
    if (gathered.count === budget) engine.publisher.afterwards(this.resume);
    return 0;
  }

  protected override packetsOf(): number {
    return 1;
  }

  private readonly resume = (): void => this.qp.wake();

  /** Returns how many bytes of the arena it took. */
  private gather(request: Request, offset: number): number {
    const { dma } = this.ethernet.engine;
    const { length, firstPsn } = request;
    const { keys } = this.qp;
    if (request.opcode !== Opcode.Send) {
      request.fail(Status.LocalQpOperation, 'a raw-packet queue pair can only send, and without immediate data');
    } else if (!isFrameLength(length)) {
      request.fail(Status.LocalLength, `it has ${length} bytes, and an Ethernet frame has ${FRAME_SIZES}`);
    } else if (request.flags & SendFlag.Inline) {
      from.setPast(request.inlineAddress, 0, length);
    } else if (!keys.findLocal(request.list, 0, length, Access.LocalRead, from)) {
      request.fail(Status.LocalProtection, keys.refusal);
    }
    if (request.status !== Status.Success) return 0;

    const item = gathered.add();
    item.sender = this;
    item.offset = offset;
    item.length = length;
    item.sendFlags = request.flags;
    item.isLost = false;
    to.setWithin(this.ethernet.arena, offset, length);
    dma.copy(from, to, item, firstPsn);

    this.nextPsn = request.endPsn;
    this.retire(Status.Success);
    return length;
  }

  private send({ offset, length, sendFlags, isLost }: Gathered): void {
    const { ethernet, qp } = this;
    if (qp.run.portState === 'down') qp.noteLoss('a frame that it sends: the port is down');
    if (isLost || qp.run.portState === 'down') return;
    frame.load(ethernet.arena, offset, length);
    if (sendFlags & SendFlag.IpChecksum) frame.outer.fillIpChecksum();
    if (sendFlags & SendFlag.TransportChecksum) frame.outer.fillTransportChecksum();
    qp.counters[Counter.SentPackets]++;
    qp.counters[Counter.SentBytes] += length;
    qp.run.uplink?.send?.(ethernet.arena, offset, length);
    ethernet.forward(frame, qp);
  }
}
