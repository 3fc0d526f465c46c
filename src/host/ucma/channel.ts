import { MULTICAST_QPN } from '../../model/attributes.js';
import { NumberTable } from '../../model/collections.js';
import { invalid, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import type { CmId } from '../../nic/cm/id.js';
import { CM_QKEY, type CmEvent, CmEventType, cmRefusal, NO_PARAMETERS } from '../../nic/cm/types.js';
import type { Verb } from '../../nic/faults/verbs.js';
import type { OutgoingPipe } from '../../os/pipe.js';
import type { Steps } from '../call.js';

export const MAX_BACKLOG = 1024;

/** Bounds the memory that a program can take by writing events that it does not read. */
const MAX_EVENTS = 16_384;

const TOKEN = Uint8Array.of(0);

const handles = new NumberTable<unknown>(1, 2 ** 30);

/** What an event is about: an id, or its membership of a group. */
abstract class EventSubject {
  readonly handle = handles.add(this);
  /** librdmacm waits at the end until it has acknowledged this many. */
  eventsReported = 0;

  /** `uid` is the library's pointer. It is 0 for a request that the program has not accepted yet. */
  constructor(public uid: bigint) {}
}

export class UserCmId extends EventSubject {
  backlog = MAX_BACKLOG;
  /** Requests that the program has not read. */
  waitingRequests = 0;
  readonly memberships = new Set<Membership>();
  /** In order of arrival. */
  readonly unread = new Set<PendingEvent>();

  constructor(
    public channel: Channel,
    readonly id: CmId,
    uid: bigint,
  ) {
    super(uid);
    id.hasRoom = () => this.waitingRequests < this.backlog;
    // As in Linux, a request that fails before it is accepted raises no event: accepting it fails instead.
    id.onEvent = (event) => {
      if (this.uid !== 0n || event.child) this.channel.post(this, this, event);
    };
  }
}

export class Membership extends EventSubject {
  constructor(
    readonly owner: UserCmId,
    uid: bigint,
  ) {
    super(uid);
  }
}

export interface PendingEvent {
  readonly owner: UserCmId;
  readonly subject: EventSubject;
  readonly event: CmEvent;
}

const missing = (what: string, handle: number, type: typeof UserCmId | typeof Membership): VerbsError =>
  handles.get(handle) instanceof type
    ? invalid(`the ${what} belongs to another channel`)
    : new VerbsError('ENOENT', `there is no such ${what}`);

const unreadOf = (subject: UserCmId | Membership): PendingEvent[] =>
  subject instanceof UserCmId
    ? [...subject.unread]
    : [...subject.owner.unread].filter((each) => each.subject === subject);

/** An `rdma_event_channel`: its ids, and their events. Its pipe is readable while there are any. */
export class Channel {
  private readonly ids = new Map<number, UserCmId>();
  private readonly memberships = new Map<number, Membership>();
  /** In order of arrival. */
  private readonly events = new Set<PendingEvent>();
  /** The newest event that the program's threads have had their turn to read. */
  private offered: PendingEvent | undefined = undefined;
  private newest: PendingEvent | undefined = undefined;

  constructor(private readonly pipe: OutgoingPipe) {}

  get nextEvent(): PendingEvent | undefined {
    return this.events.values().next().value;
  }

  get all(): Iterable<UserCmId> {
    return this.ids.values();
  }

  add(id: CmId, uid: bigint): UserCmId {
    const userId = new UserCmId(this, id, uid);
    this.ids.set(userId.handle, userId);
    return userId;
  }

  /** `verb` is the call that names it, if a fault rule may refuse that. */
  get(handle: number, verb?: Verb): UserCmId {
    const userId = this.getEvenIfRemoved(handle);
    if (userId.id.isRemoved) throw cmRefusal('ENXIO', "the id's device has been removed");
    if (verb) userId.id.attempt(verb);
    return userId;
  }

  getEvenIfRemoved(handle: number): UserCmId {
    const userId = this.ids.get(handle);
    if (!userId) throw missing('id', handle, UserCmId);
    return userId;
  }

  post(owner: UserCmId, subject: EventSubject, event: CmEvent): void {
    if (event.child) owner.waitingRequests++;
    this.enqueue({ owner, subject, event });
  }

  /** An event that the program raises for itself. */
  write(owner: UserCmId, event: CmEvent): void {
    if (this.events.size >= MAX_EVENTS) throw new VerbsError('ENOMEM', `the channel has ${MAX_EVENTS} unread events`);
    this.post(owner, owner, event);
  }

  getMembership(handle: number): Membership {
    const membership = this.memberships.get(handle);
    if (!membership) throw missing('membership', handle, Membership);
    return membership;
  }

  /** The program has read the event. */
  report(pending: PendingEvent): void {
    pending.owner.eventsReported++;
    if (pending.subject !== pending.owner) pending.subject.eventsReported++;
    if (pending.event.child) pending.owner.waitingRequests--;
    this.dequeue([pending]);
  }

  join(owner: UserCmId, group: Gid, uid: bigint): Membership {
    const path = owner.id.pathToGroup(group);
    const membership = new Membership(owner, uid);
    owner.memberships.add(membership);
    this.memberships.set(membership.handle, membership);
    const parameters = { ...NO_PARAMETERS, qpn: MULTICAST_QPN, qkey: CM_QKEY };
    this.post(owner, membership, { type: CmEventType.MulticastJoin, parameters, path });
    return membership;
  }

  leave(membership: Membership): void {
    this.memberships.delete(membership.handle);
    handles.delete(membership.handle);
    membership.owner.memberships.delete(membership);
    this.dequeue(unreadOf(membership));
  }

  /**
   * Whether other threads should have a turn before `subject` goes, with its unread events. If those are the channel's
   * last, a thread that has polled it and not read it yet would block for ever. True once for each new event.
   */
  offersEventsOf(subject: UserCmId | Membership): boolean {
    const { size } = this.events;
    if (size === 0 || unreadOf(subject).length < size || this.offered === this.newest) return false;
    this.offered = this.newest;
    return true;
  }

  /** Also refuses the requests that a listener has not read. */
  destroy(userId: UserCmId): void {
    for (const { event } of this.release(userId)) event.child?.destroy();
    for (const { handle } of userId.memberships) handles.delete(handle);
    handles.delete(userId.handle);
    userId.id.destroy();
  }

  /** Takes an id over, with its unread events. */
  adopt(userId: UserCmId): void {
    const events = userId.channel.release(userId);
    userId.channel = this;
    this.ids.set(userId.handle, userId);
    for (const membership of userId.memberships) this.memberships.set(membership.handle, membership);
    for (const event of events) this.enqueue(event);
  }

  *close(): Steps {
    for (const userId of this.ids.values()) yield this.destroy(userId);
  }

  private release(userId: UserCmId): PendingEvent[] {
    this.ids.delete(userId.handle);
    for (const { handle } of userId.memberships) this.memberships.delete(handle);
    const events = [...userId.unread];
    this.dequeue(events);
    return events;
  }

  /** Each event writes one byte to the pipe, which wakes an edge-triggered poll, or one blocked reader. */
  private enqueue(pending: PendingEvent): void {
    this.events.add(pending);
    this.newest = pending;
    pending.owner.unread.add(pending);
    this.pipe.write(TOKEN);
  }

  private dequeue(events: readonly PendingEvent[]): void {
    for (const pending of events) {
      this.events.delete(pending);
      pending.owner.unread.delete(pending);
    }
    if (events.length > 0 && this.events.size === 0) this.pipe.takeBack();
  }
}
