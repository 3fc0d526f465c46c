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
  readonly completion: CompletionOpcode;
  readonly flow: Flow;
  readonly types: readonly QpType[];
}

const ANY: readonly QpType[] = ['rc', 'uc', 'ud'];
const CONNECTED: readonly QpType[] = ['rc', 'uc'];
const RELIABLE: readonly QpType[] = ['rc'];

const operations: Operation[] = [];
for (const [opcode, completion, flow, types] of [
  [Opcode.Send, CompletionOpcode.Send, Flow.Outbound, ANY],
  [Opcode.SendWithImmediate, CompletionOpcode.Send, Flow.Outbound, ANY],
  [Opcode.SendWithInvalidate, CompletionOpcode.Send, Flow.Outbound, RELIABLE],
  [Opcode.Write, CompletionOpcode.Write, Flow.Outbound, CONNECTED],
  [Opcode.WriteWithImmediate, CompletionOpcode.Write, Flow.Outbound, CONNECTED],
  [Opcode.Read, CompletionOpcode.Read, Flow.Answered, RELIABLE],
  [Opcode.CompareAndSwap, CompletionOpcode.CompareAndSwap, Flow.Answered, RELIABLE],
  [Opcode.FetchAndAdd, CompletionOpcode.FetchAndAdd, Flow.Answered, RELIABLE],
  [Opcode.AtomicWrite, CompletionOpcode.AtomicWrite, Flow.Answered, RELIABLE],
  [Opcode.Flush, CompletionOpcode.Flush, Flow.Answered, RELIABLE],
  [Opcode.LocalInvalidate, CompletionOpcode.LocalInvalidate, Flow.Local, CONNECTED],
  [Opcode.MapRegion, CompletionOpcode.BindWindow, Flow.Local, ANY],
  [Opcode.BindWindow, CompletionOpcode.BindWindow, Flow.Local, CONNECTED],
] as const) {
  operations[opcode] = { completion, flow, types };
}

const UNKNOWN: Operation = { completion: CompletionOpcode.Send, flow: Flow.Local, types: [] };

export const operationOf = (opcode: Opcode): Operation => operations[opcode] ?? UNKNOWN;

export const isAtomic = (opcode: Opcode): boolean => opcode === Opcode.CompareAndSwap || opcode === Opcode.FetchAndAdd;

export const ATOMIC_BYTES = 8;
