/** One message from side a to side b, or back for a read, with every byte and every completion checked. */
import { GRH_BYTES } from '../../model/grh.js';
import { UdQp } from '../../verbs/datagram.js';
import type { Region, Slice } from '../../verbs/memory.js';
import type { Remote } from '../../verbs/remote.js';
import type { Local, RcRequest, SendRequest, Source } from '../../verbs/requests.js';
import type { Fixture } from '../fixture.js';
import type { Pair } from '../pair.js';
import { checkBytes, fillPattern } from '../patterns.js';
import type { Side } from '../side.js';
import { range } from './case.js';

export interface Operation {
  readonly name: string;
  readonly opcode: 'send' | 'write' | 'read';
  readonly immediate?: number;
}

export const SEND: Operation = { name: 'send', opcode: 'send' };
export const WRITE: Operation = { name: 'write', opcode: 'write' };
export const READ: Operation = { name: 'read', opcode: 'read' };
export const SEND_IMMEDIATE: Operation = { name: 'send with immediate', opcode: 'send', immediate: 0xfedc0123 };
export const WRITE_IMMEDIATE: Operation = { name: 'write with immediate', opcode: 'write', immediate: 0x89ab4567 };

export function needsFor(fixture: Fixture, { opcode, immediate }: Operation): void {
  if (opcode === 'read') fixture.needs('read');
  if (immediate !== undefined) fixture.needs('immediate');
}

export const usesReceive = ({ opcode, immediate }: Operation): boolean => opcode === 'send' || immediate !== undefined;

export type Details = Omit<SendRequest, 'opcode' | 'local'> & { remote?: Remote };

/** Posts an operation on any transport. A datagram goes to the other side of the pair. */
export function post(side: Side, { opcode, immediate }: Operation, local?: Source, details: Details = {}): void {
  const request = { opcode, immediate, local, ...details };
  if (side.qp instanceof UdQp) side.qp.postSend({ ...request, opcode: 'send', to: side.peer });
  else (side as Side<'rc'>).qp.postSend(request as RcRequest);
}

/** How much more than the message a receive completion counts. */
export const headerBytes = ({ qp }: Side): number => (qp.type === 'ud' ? GRH_BYTES : 0);

/** Posts a receive for `local`, behind room for a datagram's header. */
export function offer(side: Side, local?: Local, id = 0): void {
  const header = headerBytes(side) > 0 ? [side.alloc(GRH_BYTES)] : [];
  side.postReceive([...header, ...[local ?? []].flat()], id);
}

const PING_ID = 0x9109;

/** An empty message. Once it has arrived, so has all before it, and nothing else has completed in between. */
export async function ping({ a, b }: Pick<Pair, 'a' | 'b'>): Promise<void> {
  offer(b, undefined, PING_ID);
  post(a, SEND, undefined, { id: PING_ID });
  await a.sent({ id: PING_ID });
  await b.received({ id: PING_ID, length: headerBytes(b) });
}

export interface Shape {
  readonly length: number;
  /** How far each end is from being aligned. */
  readonly skews?: readonly [a: number, b: number];
  /** Elements in each end's scatter list. */
  readonly elements?: readonly [a: number, b: number];
  readonly inline?: boolean;
}

const GAP = 64;

/** Pieces of unequal length, last first, with a gap around each that must stay as it is. */
function layOut(side: Side, length: number, count: number, skew: number): { region: Region; pieces: Slice[] } {
  const region = side.alloc(length + (count + 1) * GAP + skew);
  const cut = (index: number): number => Math.round(length * (1 - (index / count) ** 2));
  const pieces = range(count).map((index) => {
    const shift = skew + (count - index) * GAP;
    return region.slice(cut(index + 1) + shift, cut(index) + shift);
  });
  return { region, pieces };
}

export async function transfer(pair: Pair, operation: Operation, shape: Shape): Promise<void> {
  const { a, b } = pair;
  const { opcode, immediate } = operation;
  const { length, skews = [0, 0], elements = [1, 1], inline = false } = shape;
  const near = layOut(a, length, elements[0], skews[0]);
  const far = layOut(b, length, opcode === 'send' ? elements[1] : 1, skews[1]);
  const [source, target] = opcode === 'read' ? [far, near] : [near, far];
  fillPattern(source.region, 2 * length);
  const expected = Buffer.from(fillPattern(target.region, 2 * length + 1).bytes);
  const message = Buffer.concat(source.pieces.map(({ bytes }) => bytes));
  let placed = 0;
  for (const { address, length } of target.pieces) {
    placed += message.copy(expected, Number(address - target.region.address), placed, placed + length);
  }

  if (usesReceive(operation)) offer(b, opcode === 'send' ? far.pieces : undefined, 2);
  post(a, operation, near.pieces, { id: 1, inline, remote: far.pieces[0].remote });
  // Inline data was copied by the call.
  if (inline) near.region.bytes.fill(0);
  await a.sent({ id: 1, opcode, ...(opcode === 'read' && { length }) });
  if (usesReceive(operation)) {
    const kind = opcode === 'send' ? 'receive' : 'receive_write';
    await b.received({ id: 2, opcode: kind, length: length + headerBytes(b), immediate, invalidated: undefined });
  } else if (opcode === 'write') {
    await ping(pair);
  }
  checkBytes(target.region, expected);
  near.region.close();
  far.region.close();
}
