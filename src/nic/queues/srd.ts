import { isReceiving, RNR_FOR_EVER } from '../../model/attributes.js';
import { Status } from '../../model/codes.js';
import { Counter } from '../../model/counters.js';
import type { Random } from '../../model/environment.js';
import type { Gid } from '../../model/gid.js';
import { hex } from '../../model/text.js';
import { type ReceiveWork, type SendWork, Word64 } from '../../model/work.js';
import { MEMORY_GONE } from '../../transport/causes.js';
import type { CaughtUp, NumberedWork, PendingCompletion, TimerSource } from '../../transport/port.js';
import type { SendWindow } from '../../transport/send-window.js';
import type { FlowName, SrdPort } from '../../transport/srd/port.js';
import { Service } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import { explainCompletion } from '../observation/diagnosis.js';
import { QueuePair } from './queue-pair.js';

const NO_ID = new Word64();

/** Fills in what names a flow in a packet that `qpn` sends on it. */
export function nameFlow(packet: Packet, flow: FlowName, qpn: number): void {
  packet.qpn = flow.peerQpn;
  packet.sourceQpn = qpn;
  packet.nonce = flow.nonce;
  packet.qkey = 0;
  packet.oldestPsn = 0;
  packet.offset = 0;
  packet.readMtu = 0;
}

/** It has any number of peers, and no error of a request or a receive stops it. */
export class SrdQueuePair extends QueuePair implements SrdPort {
  readonly hasUnsolicitedWrites = this.request.hasUnsolicitedWrites === true;
  readonly shuffle: Random | undefined = this.run.group.newShuffle();
  readonly flowTimers: TimerSource = this.nic.engine.timers;
  readonly knowsPeer = this.request.knowsPeer ?? ((): boolean => true);

  get mtu(): number {
    return this.nic.port.mtu;
  }

  get closure(): string | undefined {
    if (this.isDestroyed) return 'it has been destroyed';
    return this.attributes.state === 'error' ? 'it is in the error state' : undefined;
  }

  /** Small, so that V8 keeps it unboxed. */
  newNonce(): number {
    return this.nic.random() >>> 2;
  }

  destinationOf(work: SendWork): Gid | undefined {
    const destination = this.addressOf(work)?.destination;
    return destination?.isMulticast ? undefined : destination;
  }

  windowTo(peer: Gid): SendWindow {
    return this.nic.router.routeTo(peer, this.run).window;
  }

  afterCatchUpWith(peer: Gid, callback: CaughtUp): void {
    this.nic.router.routeTo(peer, this.run).afterCatchUp(callback);
  }

  draftOn(flow: FlowName, opcode: number, psn: Psn): Packet {
    const packet = this.draft(opcode, psn);
    this.redirect(packet, flow.peer);
    nameFlow(packet, flow, this.number);
    return packet;
  }

  override completeSend(work: NumberedWork, status: Status): void {
    super.completeSend(work, status);
    this.forgetCause();
  }

  completeDelivery(work: ReceiveWork | undefined, status: Status, owner: object): PendingCompletion {
    const completion = work ? this.completeReceive(work, status, 0, 0, owner) : this.stageUnsolicited(owner);
    this.forgetCause();
    return completion;
  }

  failDelivery(owner: object): void {
    if (!this.nic.engine.publisher.failStaged(owner, false, 0)) return;
    this.setCause(MEMORY_GONE);
    explainCompletion(this, 'receive', Status.LocalProtection);
    this.forgetCause();
  }

  noteRefusal({ peer, peerQpn }: FlowName, cause: string): void {
    if (this.run.isExplaining)
      this.run.explain(`${this.name} refuses a request from queue pair ${hex(peerQpn)} at ${peer}: ${cause}`);
  }

  /** Once it has failed it still answers: a duplicate as before, and anything new with a refusal. */
  protected override admits({ opcode }: Packet): boolean {
    return (
      (opcode & Service.Mask) === Service.Srd && (isReceiving(this.attributes.state) || this.closure !== undefined)
    );
  }

  /** Even in a strict run: EFA acknowledges below its queue pairs. */
  protected override tryLinger(): boolean {
    return this.hasHeardPeer;
  }

  protected override takesBurstsOf(): boolean {
    return true;
  }

  protected override onEntered(): void {
    if (this.attributes.state !== 'init') return;
    this.attributes.rnrRetry = RNR_FOR_EVER;
    this.attributes.mtu = this.nic.port.mtu;
  }

  private stageUnsolicited(owner: object): PendingCompletion {
    const completion = this.nic.engine.publisher.stage(this, false, NO_ID, Status.Success);
    this.counters[Counter.Receives]++;
    completion.psnSpace = owner;
    completion.firstPsn = 0;
    completion.lastPsn = 0;
    completion.isUnsolicited = true;
    return completion;
  }

  /** Each failure has its own. */
  private forgetCause(): void {
    if (this.attributes.state !== 'error') this.cause = undefined;
  }
}
