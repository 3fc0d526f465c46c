/** Turns what the clean run did into the cases of a sweep. */
import type { TraceReport } from '../../host/control.js';
import type { Stack } from '../../model/stack.js';
import { ANSWERING } from '../../nic/faults/event-names.js';
import { REQUEST_NAMES } from '../../nic/faults/rules.js';
import { DESTROYING, isAmong, type Verb } from '../../nic/faults/verbs.js';
import type { CallSite } from '../../nic/observation/trace.js';

export const FAULT_KINDS = ['call fails', 'request fails', 'link goes down', 'connection dies', 'device goes'] as const;

export interface Case {
  readonly kind: (typeof FAULT_KINDS)[number];
  readonly rule: string;
  /** What happens, such as `create_qp fails in rping`. */
  readonly title: string;
  readonly stack?: Stack;
  /** The program is refused a way to free something, so that it cannot but leave it open. */
  readonly mustLeak?: boolean;
}

const FREEING: readonly Verb[] = [...DESTROYING, 'vendor_destroy', 'destroy_id', 'leave_multicast'];

/** These calls succeed, and fail later with an event. */
const ANSWERS = ['addr_error', 'route_error', 'rejected'] as const;

/** Their packets have the names of their requests. */
const DATA = ['send', 'write', 'read'];

function casesAt({ verb, opcode = '', isReliable, stack, process }: CallSite): Case[] {
  const once = `${stack ? `stack=${stack.id},` : ''}nth=1`;
  if (verb) {
    const call = { kind: 'call fails', stack } as const;
    const [rule, title] = [`fail,verb=${verb},${once}`, `${verb} fails in ${process}`];
    const answers = ANSWERS.filter((type) => ANSWERING[type] === verb).map((type) => ({
      ...call,
      rule: `event=${type},${once}`,
      title: `${verb} is answered with ${type} in ${process}`,
    }));
    return [{ ...call, rule, title, mustLeak: isAmong(FREEING, verb) }, ...answers];
  }
  // Programs may take a status that blames them for a bug of their own, and abort.
  const status = isReliable ? 'retry_exc_err' : 'general_err';
  const rule = `complete,status=${status},${REQUEST_NAMES.includes(opcode) ? `opcode=${opcode},` : ''}${once}`;
  return [{ kind: 'request fails', rule, title: `a ${opcode} completes with ${status} in ${process}`, stack }];
}

/** They follow the first, the middle and the last packet of the commonest request. Acknowledgements vary from run to run. */
function casesInTraffic({ requestPackets, calls }: TraceReport): Case[] {
  const [[opcode, count]] = DATA.map((name) => [name, requestPackets[name] ?? 0] as const).sort((a, b) => b[1] - a[1]);
  const actions = [
    ['link goes down', 'link-down'],
    ['connection dies', calls.connect && calls.accept ? 'event=disconnected' : 'event=qp_fatal'],
    ['device goes', 'unplug'],
  ] as const;
  const points = count === 0 ? [] : [...new Set([1, Math.ceil(count / 2), count])];
  return actions.flatMap(([kind, action]) =>
    points.map((nth) => ({
      kind,
      rule: `${action},opcode=${opcode},nth=${nth}`,
      title: `the ${kind} after ${opcode} packet ${nth} of ${count}`,
    })),
  );
}

export function planCases(clean: TraceReport): Case[] {
  const all = [...clean.sites.flatMap(casesAt), ...casesInTraffic(clean)];
  return [...new Map(all.map((each) => [each.rule, each])).values()];
}
