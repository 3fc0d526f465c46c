import { Access } from '../../model/codes.js';
import { Extents } from '../../model/extents.js';
import { hex } from '../../model/text.js';
import type { KeyedAddress, ScatterList } from '../../model/work.js';
import { type KeyKind, QueuePairKeys } from '../memory/keys.js';
import { type Keyed, type KeyTable, REMOTE_CHANGE, Region } from '../memory/regions.js';
import type { ProtectionDomain } from '../resources.js';
import { findLostMemory, isUnmapped, type Piece, WatchedLayout } from './pieces.js';
import type { PostedRequest } from './request.js';
import type { Call, Sanitizer } from './sanitizer.js';
import { PIECE_BYTES } from './sums.js';

/** An indirect key can have a piece for each byte. The rest of such a request is not watched. */
const MOST_PIECES = 8192;

const extents = new Extents();

/** The queue pair, or the shared receive queue of XRC, whose keys these are. */
export interface KeyUser {
  readonly name: string;
  /** Where the peer has posted the request under way, if that is known. */
  peersCall?(rkey: number): Call;
}

/** The rules of keys in a sanitized run. Whatever the route, the NIC touches a program's memory only by these. */
export class CheckedKeys extends QueuePairKeys {
  /** A message is reported once, however many packets it has. */
  private hasReportedMessage = false;
  private hasReportedKey = false;
  private list: ScatterList | undefined = undefined;

  constructor(
    table: KeyTable,
    pd: ProtectionDomain,
    receivePd: ProtectionDomain,
    private readonly sanitizer: Sanitizer,
    private readonly user: KeyUser,
  ) {
    super(table, pd, receivePd);
  }

  /** As far as its keys are good. */
  piecesOf(list: ScatterList): Piece[] {
    const pieces = this.begin(list);
    for (let at = 0; at < list.length && pieces.length < MOST_PIECES; at += PIECE_BYTES)
      if (!super.findLocal(list, at, Math.min(PIECE_BYTES, list.length - at), Access.LocalRead, extents)) break;
    this.sanitizer.pieces = undefined;
    return pieces.length > MOST_PIECES ? pieces.slice(0, MOST_PIECES) : pieces;
  }

  override findLocal(list: ScatterList, offset: number, length: number, access: number, into?: Extents): boolean {
    const pieces = this.begin(list);
    const isFound = this.end(super.findLocal(list, offset, length, access, into), pieces, access === Access.LocalWrite);
    (list.request as PostedRequest | undefined)?.check(pieces);
    return isFound;
  }

  override findReceive(list: ScatterList, offset: number, length: number, into: Extents): boolean {
    const pieces = this.begin(list);
    if (!this.end(super.findReceive(list, offset, length, into), pieces, true)) return false;
    const receive = list.request as PostedRequest | undefined;
    // Programs unmap their idle receives before they destroy the queue. A late message then does no harm on a card.
    receive?.check(pieces.filter((piece) => !isUnmapped(piece)));
    if (receive && receive.pieces.length < MOST_PIECES) receive.pieces = joined(receive.pieces, pieces);
    return true;
  }

  override findCopyTarget(target: KeyedAddress, length: number, into: Extents): boolean {
    const pieces = this.begin(undefined);
    return this.end(super.findCopyTarget(target, length, into), pieces, true);
  }

  override findRemote(target: KeyedAddress, offset: number, length: number, access: number, into?: Extents): boolean {
    const pieces = this.begin(undefined);
    const isWrite = (access & REMOTE_CHANGE) !== 0;
    if (offset === 0) this.hasReportedMessage = false;
    if (!this.end(super.findRemote(target, offset, length, access, into), pieces, isWrite)) return false;
    if (into && offset === 0) this.hasReportedKey = false;
    if (this.hasReportedMessage) return true;
    const misuse = findLostMemory(pieces, {
      describe: () => `the peer of ${this.user.name} ${isWrite ? 'writes' : 'reads'}`,
      call: () => this.callOf(target.key),
    });
    if (misuse) this.sanitizer.report(misuse);
    this.hasReportedMessage = misuse !== undefined;
    return true;
  }

  /** It lets the key pass, as a run does that is not strict. */
  protected override findMixedUp(kind: KeyKind, key: number): Keyed | undefined {
    const region = this.table.findByIndex(key);
    if (!(region instanceof Region) || key !== (kind === 'lkey' ? region.key : region.lkey)) return undefined;
    const request = this.list?.request as PostedRequest | undefined;
    if (!(request ? request.hasWrongKey : this.hasReportedKey)) {
      const registeredAt = region.layout instanceof WatchedLayout ? region.layout.registeredAt : undefined;
      this.sanitizer.report({
        kind: 'wrong-key',
        calls: [request?.call() ?? this.callOf(key), ['registered', registeredAt]],
        describe: () =>
          `${request?.name ?? `the peer of ${this.user.name}`} gives ${hex(key)} as an ${kind}, ` +
          `but that is the region's ${kind === 'lkey' ? 'rkey' : 'lkey'}. A card on which the two differ refuses it`,
      });
    }
    if (request) request.hasWrongKey = true;
    else this.hasReportedKey = true;
    return this.pd.run.strict ? undefined : region;
  }

  private callOf(rkey: number): Call {
    return this.user.peersCall?.(rkey) ?? ['posted', undefined];
  }

  private begin(list: ScatterList | undefined): Piece[] {
    this.list = list;
    this.sanitizer.pieces = [];
    return this.sanitizer.pieces;
  }

  private end(isFound: boolean, pieces: readonly Piece[], isWrite: boolean): boolean {
    const { sanitizer } = this;
    sanitizer.pieces = undefined;
    if (!isFound || !isWrite) return isFound;
    for (const piece of pieces) {
      const { layout, address, length } = piece;
      const { outgoing } = layout.buffers;
      if (!outgoing.isEmpty) for (const snapshot of outgoing.overlapping(address, length)) snapshot.excuse(piece);
      layout.memory.checks?.onDelivered(address, length);
    }
    return isFound;
  }
}

/** Checked ones, if the domain's run is sanitized. */
export function keysFor(
  table: KeyTable,
  pd: ProtectionDomain,
  receivePd: ProtectionDomain,
  user: KeyUser,
): QueuePairKeys {
  const { sanitizer } = pd.run.group;
  return sanitizer ? new CheckedKeys(table, pd, receivePd, sanitizer, user) : new QueuePairKeys(table, pd, receivePd);
}

/** The packets of a message mostly land side by side. */
function joined(earlier: readonly Piece[], pieces: readonly Piece[]): Piece[] {
  const all = earlier.length === 0 ? [] : (earlier as Piece[]);
  for (const piece of pieces) {
    const last = all.at(-1);
    if (last?.layout !== piece.layout || last.address + last.length !== piece.address) all.push(piece);
    else all[all.length - 1] = { ...last, length: last.length + piece.length };
  }
  return all;
}
