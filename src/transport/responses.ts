import { Access } from '../model/codes.js';
import { Pool } from '../model/collections.js';
import { LIMITS } from '../model/limits.js';
import { KeyedAddress, Word64 } from '../model/work.js';
import { Syndrome } from '../wire/aeth.js';
import { kindAt, MESSAGE_KINDS, PacketKind } from '../wire/opcodes.js';
import { type Psn, psnAdd, psnDistance } from '../wire/psn.js';
import type { DmaClient, Keys, ResponderPort } from './port.js';

const READ_RESPONSE = MESSAGE_KINDS[PacketKind.ReadResponseOnly];

/** The response to a read or an atomic. Atomic writes and flushes get that of an empty read. */
export class Response {
  next: Response | undefined = undefined;
  psn: Psn = 0;
  packets = 1;
  sent = 0;
  msn = 0;
  isReplay = false;
  readonly source = new KeyedAddress();
  length = 0;
  /** Those that the request met. An XRC target's change from request to request. */
  keys: Keys | undefined = undefined;
  isAtomic = false;
  readonly original = new Word64();
}

const pool = new Pool(() => new Response());

/** Responses that wait to be sent, in the order of their PSNs. */
export class ResponseQueue {
  first: Response | undefined = undefined;
  private size = 0;

  constructor(
    private readonly port: ResponderPort,
    private readonly client: DmaClient,
  ) {}

  get isFull(): boolean {
    return this.size >= LIMITS.maxReadAtomic;
  }

  /** Adds an empty response, for the caller to fill. It replaces one that covers the same PSN. */
  add(psn: Psn, packets: number, msn: number, isReplay: boolean): Response {
    let before: Response | undefined;
    let after = this.first;
    while (after !== undefined && psnDistance(after.psn, psn) >= after.packets) {
      before = after;
      after = after.next;
    }
    let response = after;
    if (response === undefined || psnDistance(response.psn, psn) < 0) {
      response = pool.take();
      response.next = after;
      if (before === undefined) this.first = response;
      else before.next = response;
      this.size++;
    }
    response.psn = psn;
    response.packets = packets;
    response.sent = 0;
    response.msn = msn;
    response.isReplay = isReplay;
    response.length = 0;
    response.keys = this.port.keys;
    response.isAtomic = false;
    return response;
  }

  /** Sends up to `most` packets of the first response. Returns how many: 0 if its memory is no longer open to the peer. */
  sendNext(most: number): number {
    const { port } = this;
    const { mtu } = port.attributes;
    const response = this.first as Response;
    const isLast = response.packets - response.sent <= most;
    const kind = response.isAtomic ? PacketKind.AtomicAcknowledge : kindAt(READ_RESPONSE, response.sent === 0, isLast);
    const packet = port.draft(port.service | kind, psnAdd(response.psn, response.sent));
    const offset = response.sent * mtu;
    packet.count = isLast ? response.packets - response.sent : most;
    packet.mtu = mtu;
    packet.syndrome = Syndrome.Ack;
    packet.msn = response.msn;
    packet.original.copy(response.original);
    packet.payloadLength = isLast ? response.length - offset : most * mtu;
    if (!response.keys?.findRemote(response.source, offset, packet.payloadLength, Access.RemoteRead, packet.payload)) {
      return 0;
    }
    port.send(this.client);
    response.sent += packet.count;
    if (isLast) this.dropFirst();
    return packet.count;
  }

  dropFirst(): void {
    const response = this.first as Response;
    this.first = response.next;
    this.size--;
    response.keys = undefined;
    pool.give(response);
  }

  clear(): void {
    while (this.first !== undefined) this.dropFirst();
  }
}

/** What the latest atomics found, so that a duplicate is answered without being executed again. */
export class AtomicHistory {
  private readonly entries: { psn: Psn; original: Word64 }[] = [];
  private newest = -1;

  record(psn: Psn, original: Word64): void {
    this.newest = (this.newest + 1) % LIMITS.maxReadAtomic;
    this.entries[this.newest] ??= { psn, original: new Word64() };
    this.entries[this.newest].psn = psn;
    this.entries[this.newest].original.copy(original);
  }

  find(psn: Psn): Word64 | undefined {
    const { entries } = this;
    for (let age = 0; age < entries.length; age++) {
      const entry = entries[(this.newest - age + entries.length) % entries.length];
      if (entry.psn === psn) return entry.original;
    }
    return undefined;
  }

  clear(): void {
    this.entries.length = 0;
    this.newest = -1;
  }
}
