import { Fifo } from '../../model/collections.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import { copyMarking, UNMARKED } from '../../model/marking.js';
import { Arena } from '../../os/memory.js';
import { type CmMessage, decodeCm, GSI_QKEY, GSI_QPN, MAD_BYTES } from '../../wire/cm.js';
import { frameLength } from '../../wire/codec.js';
import { PacketKind, Service } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import { psnAdd } from '../../wire/psn.js';
import type { Engine, Transmitter } from '../datapath/engine.js';
import { MAX_BATCH_PACKETS } from '../datapath/outbox.js';
import type { Router } from '../routes/router.js';
import type { Run } from '../run.js';

interface Unsent {
  readonly destination: Gid;
  readonly mad: Uint8Array;
  readonly run: Run | undefined;
}

const OPCODE = Service.Ud | PacketKind.SendOnly;

/** Queue pair 1, on which every device takes management datagrams. */
export class GeneralServices implements Transmitter {
  isReady = false;
  private readonly unsent = new Fifo<Unsent>();
  /** A payload must stay in place until its batch has gone, so there is a slot for each packet of a batch. */
  private readonly slots = new Arena(MAX_BATCH_PACKETS * MAD_BYTES);
  psn = 0;

  constructor(
    private readonly engine: Engine,
    private readonly router: Router,
    private readonly counters: Counters,
  ) {}

  send(destination: Gid, mad: Uint8Array, run?: Run): void {
    this.unsent.push({ destination, mad, run });
    this.engine.wake(this);
  }

  transmit(budget: number): number {
    const { outbox } = this.engine;
    const count = Math.min(budget, this.unsent.size);
    for (let sent = 0; sent < count; sent++) {
      const { destination, mad, run } = this.unsent.shift() as Unsent;
      const slot = (this.psn % MAX_BATCH_PACKETS) * MAD_BYTES;
      const packet = outbox.draft;
      this.slots.bytes.set(mad, slot);
      packet.begin(OPCODE, GSI_QPN, this.psn);
      packet.destination = destination;
      copyMarking(UNMARKED, packet);
      packet.qkey = GSI_QKEY;
      packet.sourceQpn = GSI_QPN;
      packet.payloadLength = MAD_BYTES;
      packet.payload.setWithin(this.slots, slot, MAD_BYTES);
      this.counters[Counter.SentPackets]++;
      this.counters[Counter.SentBytes] += frameLength(packet);
      outbox.post(this.router.routeTo(destination, run), undefined, run);
      this.psn = psnAdd(this.psn, 1);
    }
    return count;
  }

  /** Nothing if the packet holds no message of the connection manager. */
  read(packet: Packet): CmMessage | undefined {
    if (packet.opcode !== OPCODE || packet.qkey !== GSI_QKEY || packet.payloadLength !== MAD_BYTES) return undefined;
    const mad = Buffer.alloc(MAD_BYTES);
    if (!this.engine.dma.load(packet.payload, new DataView(mad.buffer, mad.byteOffset, MAD_BYTES))) return undefined;
    return decodeCm(mad);
  }
}
