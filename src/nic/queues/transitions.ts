/** The queue-pair state machine: which moves exist, and which attributes each needs and takes. */
import {
  checkAttributeRanges,
  MTUS,
  PORT_NUMBER,
  QP_STATES,
  type QpAttributes,
  type QpChanges,
  type QpState,
  type TransportName,
} from '../../model/attributes.js';
import { checkChoice, invalid } from '../../model/errors.js';

export type AttributeName = keyof QpChanges;

interface Transition {
  readonly required?: readonly AttributeName[];
  readonly optional?: readonly AttributeName[];
}

/** When a transport's attributes are set. */
export interface TransportAttributes {
  /** Needed to enter INIT, where they can change again. */
  readonly init: readonly AttributeName[];
  readonly rtr: Transition;
  readonly rts: Transition;
  /** Optional on every move to RTS. */
  readonly sending: readonly AttributeName[];
  /** Optional on entering SQD, and within it. */
  readonly draining: readonly AttributeName[];
  readonly drained: readonly AttributeName[];
}

export function transitionsFrom(state: QpState, attributes: TransportAttributes): Partial<Record<QpState, Transition>> {
  const { init, rtr, rts, sending, draining, drained } = attributes;
  const resume = { optional: sending };
  const forward = {
    reset: { init: { required: init } },
    init: { init: { optional: init }, rtr },
    rtr: { rts: { required: rts.required, optional: [...sending, ...(rts.optional ?? [])] } },
    rts: { rts: resume, sqd: { optional: draining } },
    sqd: { rts: resume, sqd: { optional: drained } },
    sqe: { rts: { optional: sending.filter((name) => name !== 'migrationState') } },
    error: {},
  };
  return Object.assign(forward[state], state === 'reset' ? { reset: {} } : { reset: {}, error: {} });
}

/** Refuses a change that the state machine does not allow, and says all that is wrong with its mask. */
export function checkTransition(
  type: TransportName,
  attributes: TransportAttributes,
  from: QpState,
  changes: QpChanges,
): void {
  const to = checkChoice('state', changes.state ?? from, QP_STATES);
  const moves = transitionsFrom(from, attributes);
  const move = moves[to];
  if (!move) throw invalid(`a queue pair cannot move from ${from} to ${to}, only to ${Object.keys(moves).join(', ')}`);
  if (changes.currentState !== undefined && changes.currentState !== from) {
    throw invalid(`currentState is ${changes.currentState}, but the queue pair is in ${from}`);
  }

  const { required = [], optional = [] } = move;
  const given = Object.keys(changes) as AttributeName[];
  const allowed: AttributeName[] = ['state', ...required, ...optional];
  const missing = required.filter((name) => !given.includes(name));
  const forbidden = given.filter((name) => !allowed.includes(name));
  const faults = [];
  if (missing.length > 0) faults.push(`also needs ${missing.join(', ')}`);
  if (forbidden.length > 0) faults.push(`cannot set ${forbidden.join(', ')} (it takes ${allowed.join(', ')})`);
  if (faults.length > 0)
    throw invalid(`moving a queue pair of type ${type} from ${from} to ${to} ${faults.join(', and ')}`);

  checkAttributeRanges(changes, ['port', 'timeout', 'maxReadAtomic']);
}

export const initialAttributes = (): QpAttributes => ({
  state: 'reset',
  port: PORT_NUMBER,
  pkeyIndex: 0,
  access: 0,
  qkey: 0,
  path: undefined,
  mtu: MTUS[0],
  remoteQpn: 0,
  receivePsn: 0,
  sendPsn: 0,
  timeout: 0,
  retryCount: 0,
  rnrRetry: 0,
  minRnrTimer: 0,
  maxReadAtomic: 0,
  maxDestReadAtomic: 0,
  notifyDrained: false,
});
