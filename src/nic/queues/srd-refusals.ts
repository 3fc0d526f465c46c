import { Fifo } from '../../model/collections.js';
import { copyMarking, UNMARKED } from '../../model/marking.js';
import type { FlowName } from '../../transport/srd/port.js';
import { Syndrome } from '../../wire/aeth.js';
import { PacketKind, Service, Trait } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import type { Transmitter } from '../datapath/engine.js';
import type { Nic } from '../nic.js';
import type { Run } from '../run.js';
import { nameFlow } from './srd.js';

/** A sender that gets no refusal tries again. */
const MOST_WAITING = 1024;

interface Refusal extends FlowName {
  readonly qpn: number;
  readonly psn: Psn;
  readonly run: Run | undefined;
}

/** The NIC itself answers an SRD request for a queue pair that it does not have. */
export class SrdRefusals implements Transmitter {
  isReady = false;
  private readonly waiting = new Fifo<Refusal>();

  constructor(private readonly nic: Nic) {}

  /** `run` is the sender's, if that is on this NIC. */
  add({ traits, source, destination, sourceQpn, nonce, qpn, psn }: Packet, run: Run | undefined): void {
    if (traits & Trait.Response || destination.isMulticast || this.waiting.size === MOST_WAITING) return;
    this.waiting.push({ peer: source, peerQpn: sourceQpn, nonce, qpn, psn, run });
    this.nic.engine.wake(this);
  }

  transmit(budget: number): number {
    const { engine, router } = this.nic;
    let sent = 0;
    for (; sent < budget && this.waiting.size > 0; sent++) {
      const refusal = this.waiting.shift() as Refusal;
      const packet = engine.outbox.draft;
      packet.begin(Service.Srd | PacketKind.Acknowledge, refusal.peerQpn, refusal.psn);
      nameFlow(packet, refusal, refusal.qpn);
      copyMarking(UNMARKED, packet);
      packet.destination = refusal.peer;
      packet.syndrome = Syndrome.BadQueuePair;
      packet.msn = 1;
      engine.outbox.post(router.routeTo(refusal.peer, refusal.run), undefined, refusal.run);
    }
    return sent;
  }
}
