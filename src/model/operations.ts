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
  /** Bits of `TypeMask`. */
  readonly types: number;
}

/** A bit for each type of queue pair. Searching a list would be a call into the runtime for every request. */
const enum TypeMask {
  Rc = 1,
  Uc = 2,
  Ud = 4,
  Connected = Rc | Uc,
  Any = Connected | Ud,
}

const operations: Operation[] = [];
for (const [opcode, name, completion, flow, types] of [
  [Opcode.Send, 'send', CompletionOpcode.Send, Flow.Outbound, TypeMask.Any],
  [Opcode.SendWithImmediate, 'send', CompletionOpcode.Send, Flow.Outbound, TypeMask.Any],
  [Opcode.SendWithInvalidate, 'send', CompletionOpcode.Send, Flow.Outbound, TypeMask.Rc],
  [Opcode.Write, 'write', CompletionOpcode.Write, Flow.Outbound, TypeMask.Connected],
  [Opcode.WriteWithImmediate, 'write', CompletionOpcode.Write, Flow.Outbound, TypeMask.Connected],
  [Opcode.Read, 'read', CompletionOpcode.Read, Flow.Answered, TypeMask.Rc],
  [Opcode.CompareAndSwap, 'compare_and_swap', CompletionOpcode.CompareAndSwap, Flow.Answered, TypeMask.Rc],
  [Opcode.FetchAndAdd, 'fetch_and_add', CompletionOpcode.FetchAndAdd, Flow.Answered, TypeMask.Rc],
  [Opcode.AtomicWrite, 'atomic_write', CompletionOpcode.AtomicWrite, Flow.Answered, TypeMask.Rc],
  [Opcode.Flush, 'flush', CompletionOpcode.Flush, Flow.Answered, TypeMask.Rc],
  [Opcode.LocalInvalidate, 'invalidate', CompletionOpcode.LocalInvalidate, Flow.Local, TypeMask.Connected],
  [Opcode.MapRegion, 'map', CompletionOpcode.BindWindow, Flow.Local, TypeMask.Any],
  [Opcode.Nop, 'no_operation', CompletionOpcode.Send, Flow.Local, TypeMask.Any],
  [Opcode.Copy, 'copy', CompletionOpcode.Send, Flow.Local, TypeMask.Any],
  [Opcode.BindWindow, 'bind', CompletionOpcode.BindWindow, Flow.Local, TypeMask.Connected],
] as const) {
  operations[opcode] = { name, completion, flow, types };
}

const UNKNOWN: Operation = { name: 'request', completion: CompletionOpcode.Send, flow: Flow.Local, types: 0 };

export const operationOf = (opcode: Opcode): Operation => operations[opcode] ?? UNKNOWN;

export const isAllowedOn = (type: QpType, opcode: Opcode): boolean =>
  (operationOf(opcode).types & (type === 'rc' ? TypeMask.Rc : type === 'uc' ? TypeMask.Uc : TypeMask.Ud)) !== 0;

export const typesAllowing = (opcode: Opcode): QpType[] =>
  (['rc', 'uc', 'ud'] as const).filter((type) => isAllowedOn(type, opcode));

export const isAtomic = (opcode: Opcode): boolean => opcode === Opcode.CompareAndSwap || opcode === Opcode.FetchAndAdd;

export const ATOMIC_BYTES = 8;
