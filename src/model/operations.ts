import type { QpType } from './attributes.js';
import { CompletionOpcode, Opcode } from './codes.js';

export const enum Flow {
  /** Data goes out, and at most an acknowledgement comes back. */
  Outbound,
  /** One packet goes out, and the responder answers it. These count against the read depth. */
  Answered,
  /** Nothing goes out. */
  Local,
}

export interface Operation {
  readonly name: string;
  readonly completion: CompletionOpcode;
  readonly flow: Flow;
  readonly types: readonly QpType[];
}

const ANY: readonly QpType[] = ['rc', 'uc', 'ud'];
const CONNECTED: readonly QpType[] = ['rc', 'uc'];
const RELIABLE: readonly QpType[] = ['rc'];

const operations: Operation[] = [];
for (const [opcode, name, completion, flow, types] of [
  [Opcode.Send, 'send', CompletionOpcode.Send, Flow.Outbound, ANY],
  [Opcode.SendWithImmediate, 'send', CompletionOpcode.Send, Flow.Outbound, ANY],
  [Opcode.SendWithInvalidate, 'send', CompletionOpcode.Send, Flow.Outbound, RELIABLE],
  [Opcode.Write, 'write', CompletionOpcode.Write, Flow.Outbound, CONNECTED],
  [Opcode.WriteWithImmediate, 'write', CompletionOpcode.Write, Flow.Outbound, CONNECTED],
  [Opcode.Read, 'read', CompletionOpcode.Read, Flow.Answered, RELIABLE],
  [Opcode.CompareAndSwap, 'compare_and_swap', CompletionOpcode.CompareAndSwap, Flow.Answered, RELIABLE],
  [Opcode.FetchAndAdd, 'fetch_and_add', CompletionOpcode.FetchAndAdd, Flow.Answered, RELIABLE],
  [Opcode.AtomicWrite, 'atomic_write', CompletionOpcode.AtomicWrite, Flow.Answered, RELIABLE],
  [Opcode.Flush, 'flush', CompletionOpcode.Flush, Flow.Answered, RELIABLE],
  [Opcode.LocalInvalidate, 'invalidate', CompletionOpcode.LocalInvalidate, Flow.Local, CONNECTED],
  [Opcode.MapRegion, 'map', CompletionOpcode.BindWindow, Flow.Local, ANY],
  [Opcode.Nop, 'no_operation', CompletionOpcode.Send, Flow.Local, ANY],
  [Opcode.BindWindow, 'bind', CompletionOpcode.BindWindow, Flow.Local, CONNECTED],
] as const) {
  operations[opcode] = { name, completion, flow, types };
}

const UNKNOWN: Operation = { name: 'request', completion: CompletionOpcode.Send, flow: Flow.Local, types: [] };

export const operationOf = (opcode: Opcode): Operation => operations[opcode] ?? UNKNOWN;

/** A search of `types` would be a call into the runtime for every request. */
export function isAllowedOn(type: QpType, opcode: Opcode): boolean {
  const { types } = operationOf(opcode);
  return types === ANY || (types === CONNECTED && type !== 'ud') || (types === RELIABLE && type === 'rc');
}

export const isAtomic = (opcode: Opcode): boolean => opcode === Opcode.CompareAndSwap || opcode === Opcode.FetchAndAdd;

export const ATOMIC_BYTES = 8;
