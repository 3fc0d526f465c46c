/**
 * Some providers post and arm with no system call, so the shim wraps those functions. libibverbs reaches them through
 * pointers in its objects, and every command that makes an object gives that object's address. So no symbol is
 * interposed, and it does not matter how the library was loaded or which version it is.
 */
import type { GivensOf } from '../os/struct.js';
import type { Call } from './call.js';
import { HOOK } from './shim-protocol.js';

/** Places of function pointers in `struct ibv_context`. */
export const enum ContextAt {
  BindWindow = 72,
  ArmCq = 104,
  PostSend = 208,
  PostReceive = 216,
}

/** By the place of the function pointer in an object. */
export type Hooks = Readonly<Record<number, Omit<GivensOf<typeof HOOK>, 'pointer'>>>;

/** Has the shim wrap functions of the caller's `object` if the call succeeds, at most `MAX_HOOKS` for each call. */
export function hookObject(call: Call, object: number, hooks: Hooks): void {
  for (const [at, hook] of Object.entries(hooks))
    call.hooks.push(HOOK.encode({ ...hook, pointer: object + Number(at) }));
}

/** The same for the context of a completion queue, which libibverbs links to it before it asks for the queue. */
export function hookContextOf(call: Call, cq: bigint, hooks: Hooks): void {
  const { memory } = call.client;
  const context = Number(memory.read(Number(cq), 8).readBigUInt64LE());
  // A wild pointer must fail the command here, and not crash the shim.
  memory.read(context, ContextAt.PostReceive + 8);
  hookObject(call, context, hooks);
}
