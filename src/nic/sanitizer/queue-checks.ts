import { isReceiving, type QpChanges } from '../../model/attributes.js';
import { Opcode, SendFlag, Status } from '../../model/codes.js';
import { Fifo } from '../../model/collections.js';
import { Flow, isAtomic, operationOf } from '../../model/operations.js';
import type { Stack } from '../../model/stack.js';
import type { ReceiveWork, SendWork } from '../../model/work.js';
import { PacketKind, Trait } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import { REMOTE_CHANGE } from '../memory/regions.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { CheckedKeys, KeyUser } from './checked-keys.js';
import { describePiece } from './pieces.js';
import { PostedRequest } from './request.js';
import type { Call, Sanitizer } from './sanitizer.js';

/** Past this, a program does not poll where we can see it, and its oldest requests are forgotten. */
const MOST_OPEN = 65_536;

const REFUSED = 'A card refuses the request, and the connection fails';

/**
 * Follows a queue pair's requests as its program knows them: each is open from its post until a completion that covers
 * it has been polled. When the NIC gets to it plays no part, so neither does timing.
 */
export class QueueChecks implements KeyUser {
  /** As the program was told. */
  maxSend = Number.POSITIVE_INFINITY;
  /** The call that gave it its `max_dest_rd_atomic`. */
  private limitSetAt: Stack | undefined = undefined;
  private readonly open = new Set<PostedRequest>();
  /** Those that the NIC has not completed. */
  private readonly running = new Set<PostedRequest>();
  /** Completed, and with no completion of their own or after them so far. */
  private unsignaled: PostedRequest[] = [];
  /** One for each successful completion that has not been polled. */
  private sends = new Fifo<PostedRequest>();
  private readonly receives = new Fifo<PostedRequest>();
  /** The open reads and atomics since the last fence. */
  private readonly unfenced = new Set<PostedRequest>();
  /** The most of those so far, for a peer in another daemon; and the most that such a peer has told. */
  private deepest = 1;
  private peersDeepest = 1;
  private fences = 0;
  private postsSinceSignal = 0;

  constructor(
    private readonly sanitizer: Sanitizer,
    private readonly qp: QueuePair,
  ) {}

  get name(): string {
    return this.qp.name;
  }

  /** The queue pair that it is connected to, if that is in this thread. */
  private get peer(): QueuePair | undefined {
    const { nic, peer, attributes, number, transport } = this.qp;
    const far = peer.equals(nic.port.address) ? nic : nic.findPeerNic(peer);
    const qp = transport.hears === 'peer' ? far?.queuePairs.get(attributes.remoteQpn) : undefined;
    return qp?.attributes.remoteQpn === number && qp.peer.equals(nic.port.address) ? qp : undefined;
  }

  peersCall(rkey: number): Call {
    for (const request of this.peer?.checks?.running ?? [])
      if (request.remoteKey === rkey) return ['posted by the peer', request.stack];
    return ['posted by the peer', undefined];
  }

  /** After the change. */
  onModified({ maxDestReadAtomic }: QpChanges): void {
    const { attributes, nic, owner, peer, run, type } = this.qp;
    if (maxDestReadAtomic !== undefined) this.limitSetAt = run.group.callStack;
    const mayBeWritten = isReceiving(attributes.state) && (attributes.access & REMOTE_CHANGE || type === 'srd');
    const isToItself = peer.equals(nic.port.address) && nic.queuePairs.get(attributes.remoteQpn)?.owner === owner;
    if (mayBeWritten && !isToItself) this.sanitizer.exposeMemory();
  }

  /** The entry has been read from its ring. Unless it was written by hand, its call has not returned yet. */
  onPosted(work: SendWork): void {
    const { qp } = this;
    const { list, opcode, flags } = work;
    const { name, flow } = operationOf(opcode);
    list.request = undefined;
    if (qp.attributes.state === 'error' || work.status !== Status.Success) return;
    const isFilled = opcode === Opcode.Read || isAtomic(opcode);
    const request = new PostedRequest(this.sanitizer, this, name, isFilled, list.postedAt);
    list.request = request;
    if (flags & SendFlag.Fence) this.noteFence();
    request.fences = this.fences;
    request.remoteKey = work.remote.key;
    if (this.open.size === MOST_OPEN) this.close(this.open.values().next().value as PostedRequest);
    this.open.add(request);
    this.running.add(request);
    if (flow !== Flow.Local && opcode !== Opcode.Flush && !(flags & SendFlag.Inline)) this.watchBuffers(request, work);
    if (flow === Flow.Answered) this.noteReadOrAtomic(request);
    if (this.postsSinceSignal === this.maxSend) this.reportNeverSignaled(request.stack);
    // A request with an effect of its adapter's has a completion of another kind.
    const isSignaled = flags & SendFlag.Signaled || qp.request.signalAll || work.effect;
    this.postsSinceSignal = isSignaled ? 0 : this.postsSinceSignal + 1;
  }

  /** The provider has refused a post. */
  onRefused(stack: Stack): void {
    if (this.postsSinceSignal === this.maxSend) this.reportNeverSignaled(stack);
  }

  onSendCompleted({ list }: SendWork, status: Status, isSignaled: boolean): void {
    const request = list.request as PostedRequest | undefined;
    if (!request || !this.running.delete(request)) return;
    if (status !== Status.Flushed) this.checkDepth(request);
    if (request.stack === undefined || status !== Status.Success) {
      this.finish(request, undefined);
    } else if (!isSignaled) {
      if (this.unsignaled.push(request) === MOST_OPEN) this.unsignaled = [];
      return;
    } else if (this.sends.size < MOST_OPEN) {
      request.covers = this.unsignaled;
      this.sends.push(request);
      this.qp.sendCq?.checks?.onCompleted(true, request);
      this.unsignaled = [];
    }
    if (status !== Status.Success) for (const covered of this.unsignaled.splice(0)) this.finish(covered, undefined);
  }

  /** Only the requester knows how many reads are open, and only the responder its limit. */
  onSending(packet: Packet): void {
    const isReadOrAtomic = packet.kind === PacketKind.ReadRequest || packet.traits & Trait.AtomicEth;
    if (this.deepest > 1 && isReadOrAtomic && !this.peer) packet.otherReads = this.deepest - 1;
  }

  onRequest({ otherReads }: Packet): void {
    const [depth, { maxDestReadAtomic }] = [otherReads + 1, this.qp.attributes];
    if (depth <= Math.max(this.peersDeepest, maxDestReadAtomic)) return;
    this.peersDeepest = depth;
    this.sanitizer.report({
      kind: 'read-depth',
      calls: [['the limit was set', this.limitSetAt]],
      describe: () =>
        `the peer of ${this.name} has ${depth} reads and atomics in flight, but max_dest_rd_atomic is ${maxDestReadAtomic} here. ${REFUSED}`,
    });
  }

  onReceiveTaken({ list }: ReceiveWork): void {
    list.request = new PostedRequest(this.sanitizer, this, 'receive', true, list.postedAt);
  }

  onReceiveCompleted({ list }: ReceiveWork, status: Status): void {
    const request = list.request as PostedRequest | undefined;
    list.request = undefined;
    const isPollSeen = request?.stack !== undefined && this.qp.receiveCq?.checks?.seesReceives === true;
    if (!request || !isPollSeen || status !== Status.Success) return;
    if (this.receives.size === MOST_OPEN) this.receives.shift()?.release();
    this.receives.push(request);
    this.qp.receiveCq?.checks?.onCompleted(false, request);
  }

  /** The program has taken a successful completion. */
  onPolled(isSend: boolean, stack: Stack | undefined): void {
    if (!isSend && this.qp.type === 'ud') this.onAnswered(stack);
    const request = (isSend ? this.sends : this.receives).shift();
    if (!request) return;
    for (const covered of request.covers) this.finish(covered, stack, true);
    this.finish(request, stack, true);
    request.covers = [];
  }

  /** From now on no card would touch the buffers, so the program may have them back without a poll. */
  onStopped(): void {
    for (const request of this.open) this.finish(request, this.qp.run.group.callStack);
    this.forget();
  }

  /** Its process exits, and has by now overwritten the buffers on its stack. */
  onExit(isOnStack: (address: number) => boolean, noticed: Stack | undefined): void {
    for (const request of this.open)
      if (!request.pieces.some(({ address }) => isOnStack(address))) this.finish(request, noticed);
    this.forget();
  }

  /** Without a call, its process has gone. */
  onDestroyed(): void {
    if (this.qp.run.group.callStack) this.onStopped();
    else this.forget();
  }

  private forget(): void {
    for (const request of this.open) this.close(request);
    this.running.clear();
    this.unsignaled = [];
    this.sends = new Fifo();
    while (this.receives.size > 0) this.receives.shift()?.release();
    this.postsSinceSignal = 0;
    this.deepest = 1;
    this.peersDeepest = 1;
  }

  /** A datagram is never sent again, so protocols rightly take their peer's answer as proof that it has been read. */
  private onAnswered(noticed: Stack | undefined): void {
    for (const request of this.open) {
      if (this.running.has(request)) return;
      this.finish(request, noticed);
    }
  }

  private finish(request: PostedRequest, noticed: Stack | undefined, isPolled = false): void {
    request.finish(noticed, isPolled);
    this.close(request);
  }

  private close(request: PostedRequest): void {
    request.release();
    this.open.delete(request);
    if (this.unfenced.size > 0) this.unfenced.delete(request);
  }

  private noteFence(): void {
    this.fences++;
    this.unfenced.clear();
  }

  private watchBuffers(request: PostedRequest, { list }: SendWork): void {
    request.pieces = (this.qp.keys as CheckedKeys).piecesOf(list);
    request.check();
    if (request.isFilled) {
      request.expectData();
      return;
    }
    this.checkFence(request);
    if (request.stack === undefined) return;
    // What the NIC has yet to copy into the buffer is part of what was posted.
    this.qp.nic.engine.dma.run();
    request.takeSnapshots();
  }

  private checkFence(request: PostedRequest): void {
    for (const piece of request.pieces) {
      const { landing } = piece.layout.buffers;
      if (landing.isEmpty) continue;
      for (const { read } of landing.overlapping(piece.address, piece.length)) {
        const isOwn = read.queue === this;
        if (isOwn && read.fences < request.fences) continue;
        const remedy = isOwn ? 'Set IBV_SEND_FENCE, or poll' : 'No fence reaches across queue pairs, so poll';
        this.sanitizer.report({
          kind: 'missing-fence',
          calls: [request.call(), [`the ${read.operation} was posted`, read.stack]],
          describe: () =>
            `${request.describe()} ${describePiece(piece)}, which ${read.name} may still be filling. ` +
            `A card does not wait for that, and sends the old bytes. ${remedy} its completion first`,
        });
        return;
      }
    }
  }

  private noteReadOrAtomic(request: PostedRequest): void {
    this.unfenced.add(request);
    request.depth = Math.min(this.unfenced.size, Math.max(1, this.qp.attributes.maxReadAtomic));
    if (this.qp.transport.hears === 'peer') this.deepest = Math.max(this.deepest, request.depth);
    this.checkDepth(request);
  }

  /** A peer that is not ready at the post has no limit yet, so this is called again at the completion. */
  private checkDepth(request: PostedRequest): void {
    const { depth } = request;
    const peer = depth > 0 ? this.peer : undefined;
    if (!peer || !isReceiving(peer.attributes.state)) return;
    const { maxDestReadAtomic } = peer.attributes;
    request.depth = 0;
    if (depth <= maxDestReadAtomic) return;
    this.sanitizer.report({
      kind: 'read-depth',
      calls: [request.call(), ["the peer's limit was set", peer.checks?.limitSetAt]],
      describe: () =>
        `${request.name} brings the reads and atomics in flight to ${depth}, and its max_rd_atomic of ` +
        `${this.qp.attributes.maxReadAtomic} does not hold it back, but the peer's max_dest_rd_atomic is ` +
        `${maxDestReadAtomic}. ${REFUSED}`,
    });
  }

  private reportNeverSignaled(stack: Stack | undefined): void {
    this.sanitizer.report({
      kind: 'never-signaled',
      calls: [['posted', stack]],
      describe: () =>
        `${this.name} has room for ${this.maxSend} requests, and none of the last ${this.maxSend} was signaled. ` +
        'On a card only a polled completion frees their slots, so this post and all later ones fail with ENOMEM',
    });
  }
}
