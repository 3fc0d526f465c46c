/**
 * Some providers post and arm with no system call, so the shim wraps those functions. libibverbs reaches them through
 * pointers in its objects, and every command that makes an object gives that object's address. So no symbol is
 * interposed, and it does not matter how the library was loaded or which version it is.
 */
import type { GivensOf } from '../os/struct.js';
import type { Call } from './call.js';
import { HOOK, HookEffect } from './shim-protocol.js';

/** Places of function pointers in `struct ibv_context`. */
export const enum ContextAt {
  BindWindow = 72,
  PollCq = 96,
  ArmCq = 104,
  PostSharedReceive = 168,
  PostSend = 208,
  PostReceive = 216,
}

/** The place of `wr_start` in `struct ibv_qp_ex`. */
export const START_REQUESTS_AT = 320;

/** Places in `struct ibv_cq_ex`. */
const [START_POLL_AT, NEXT_POLL_AT] = [144, 152];
const LOWEST_ADDRESS = 65_536;

/** The shim ignores the bits of a hook's effects from here on. They say in a report which function has failed. */
export const PLACE_SHIFT = 16;

const REPORTED = [
  ContextAt.BindWindow,
  ContextAt.ArmCq,
  ContextAt.PostSharedReceive,
  ContextAt.PostSend,
  ContextAt.PostReceive,
];

/** What is logged of each function, if the run wants stacks. */
const LOGGED: Record<number, HookEffect | undefined> = {
  [ContextAt.BindWindow]: HookEffect.LogSends,
  [ContextAt.PostSend]: HookEffect.LogSends,
  [START_REQUESTS_AT]: HookEffect.LogSends,
  [ContextAt.PostSharedReceive]: HookEffect.LogReceives,
  [ContextAt.PostReceive]: HookEffect.LogReceives,
};

const LOGGED_POLLS: Record<number, HookEffect | undefined> = {
  [ContextAt.PollCq]: HookEffect.LogPoll,
  [START_POLL_AT]: HookEffect.LogCurrent,
  [NEXT_POLL_AT]: HookEffect.LogCurrent,
};

/** Whether every way to post is wrapped, also those that need no help to reach the device. */
export const watchesPosts = ({ client }: Call): boolean => client.run.isExplaining || client.log !== undefined;

/** By the place of the function pointer in an object. */
export type Hooks = Readonly<Record<number, Omit<GivensOf<typeof HOOK>, 'pointer'>>>;

/** Has the shim wrap functions of the caller's `object` if the call succeeds, at most `MAX_HOOKS` for each call. */
function hookObject(call: Call, object: number, hooks: Hooks): void {
  for (const [place, hook] of Object.entries(hooks)) {
    const at = Number(place);
    const reports = call.client.run.isExplaining ? HookEffect.Report | (at << PLACE_SHIFT) : 0;
    const logs = (call.client.log && (LOGGED[at] ?? (call.client.memory.checks && LOGGED_POLLS[at]))) ?? 0;
    call.hooks.push(
      HOOK.encode({ ...hook, effects: Number(hook.effects ?? 0) | reports | logs, pointer: object + at }),
    );
  }
}

/** Wraps `ibv_wr_complete`. A provider sets up that interface once it has its queue pair, so call this on a later command. */
export function hookRequestsOf(call: Call, qp: bigint): void {
  hookObject(call, Number(qp), { [START_REQUESTS_AT]: { effects: HookEffect.StartRequests } });
}

/** Wraps `ibv_start_poll`, if the queue has it. A provider sets it once it has its queue, so call this on a later command. */
export function hookPollsOf(call: Call, cq: bigint): void {
  const functions = call.client.memory.read(Number(cq) + START_POLL_AT, 16);
  // Before rdma-core 33, rxe's provider keeps a pointer and a lock there.
  if (functions.readBigUInt64LE(8) < LOWEST_ADDRESS) return;
  hookObject(call, Number(cq), {
    [START_POLL_AT]: { effects: HookEffect.StartPoll },
    ...(call.client.memory.checks && { [NEXT_POLL_AT]: {} }),
  });
}

/**
 * For the context of a completion queue, which libibverbs links to it before it asks for the queue. A provider refuses
 * many posts by itself, so under `--explain` all its ways to post are wrapped.
 */
export function hookContextOf(call: Call, cq: bigint, hooks: Hooks): void {
  const { memory } = call.client;
  const context = Number(memory.read(Number(cq), 8).readBigUInt64LE());
  // A wild pointer must fail the command here, and not crash the shim.
  memory.read(context, ContextAt.PostReceive + 8);
  hookObject(call, context, {
    ...Object.fromEntries(watchesPosts(call) ? REPORTED.map((at) => [at, {}]) : []),
    [ContextAt.PollCq]: { effects: HookEffect.Poll },
    ...hooks,
  });
}
