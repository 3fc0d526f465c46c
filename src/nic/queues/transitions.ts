/** The queue-pair state machine: which moves exist, and which attributes each needs and takes. */
import {
  checkAttributeRanges,
  MTUS,
  PORT_NUMBER,
  QP_STATES,
  type QpAttributes,
  type QpChanges,
  type QpState,
  type QpType,
  type QpVariant,
} from '../../model/attributes.js';
import { checkChoice, invalid } from '../../model/errors.js';

type Name = keyof QpChanges;
type Kind = QpType | QpVariant;
type ByType = Record<Kind, readonly Name[]>;

interface Move {
  readonly required: ByType;
  readonly optional: ByType;
}

/** A variant is like RC, unless it is named in `variants`. A raw queue pair has no attribute but its port. */
function byType(ud: Name[], uc: Name[], moreForRc: Name[] = [], variants: Partial<ByType> = {}): ByType {
  const rc = [...uc, ...moreForRc];
  return { ud, uc, rc, xrc_initiator: rc, xrc_target: rc, dc_initiator: rc, dc_target: rc, raw: [], ...variants };
}

const NOTHING = byType([], []);
const taking = (optional: ByType): Move => ({ required: NOTHING, optional });

const OF_INIT = byType(['pkeyIndex', 'port', 'qkey'], ['pkeyIndex', 'port', 'access'], [], {
  dc_initiator: ['pkeyIndex', 'port'],
  raw: ['port'],
});
const WHILE_SENDING = byType(['currentState', 'qkey'], ['currentState', 'access'], ['minRnrTimer']);

/** As in Linux, either end of XRC takes all that RC needs, and has no use for the other end's part. */
const MOVES: Record<QpState, Partial<Record<QpState, Move>>> = {
  reset: { init: { required: OF_INIT, optional: NOTHING } },
  init: {
    init: taking(OF_INIT),
    rtr: {
      required: byType([], ['path', 'mtu', 'remoteQpn', 'receivePsn'], ['maxDestReadAtomic', 'minRnrTimer'], {
        xrc_initiator: ['path', 'mtu', 'remoteQpn', 'receivePsn'],
        dc_initiator: ['mtu'],
        dc_target: ['path', 'mtu', 'minRnrTimer'],
      }),
      optional: byType(['pkeyIndex', 'qkey'], ['pkeyIndex', 'access'], [], {
        xrc_initiator: ['pkeyIndex', 'access', 'maxDestReadAtomic', 'minRnrTimer'],
        dc_initiator: ['pkeyIndex', 'path'],
      }),
    },
  },
  rtr: {
    rts: {
      required: byType(['sendPsn'], ['sendPsn'], ['timeout', 'retryCount', 'rnrRetry', 'maxReadAtomic'], {
        xrc_target: ['sendPsn', 'timeout'],
      }),
      optional: { ...WHILE_SENDING, xrc_target: [...WHILE_SENDING.rc, 'retryCount', 'rnrRetry', 'maxReadAtomic'] },
    },
  },
  rts: { rts: taking(WHILE_SENDING), sqd: taking(byType(['notifyDrained'], ['notifyDrained'])) },
  sqd: {
    rts: taking(WHILE_SENDING),
    sqd: taking(
      byType(
        ['pkeyIndex', 'qkey'],
        ['pkeyIndex', 'access', 'path'],
        ['port', 'timeout', 'retryCount', 'rnrRetry', 'maxReadAtomic', 'maxDestReadAtomic', 'minRnrTimer'],
      ),
    ),
  },
  sqe: { rts: taking(WHILE_SENDING) },
  error: {},
};

function movesFrom(state: QpState): Partial<Record<QpState, Move>> {
  return { ...MOVES[state], reset: taking(NOTHING), error: taking(NOTHING) };
}

/** Refuses a change that the state machine does not allow, and says all that is wrong with its mask. */
export function checkTransition(type: Kind, from: QpState, changes: QpChanges): void {
  const to = checkChoice('state', changes.state ?? from, QP_STATES);
  const moves = movesFrom(from);
  const move = moves[to];
  if (!move) throw invalid(`a queue pair cannot move from ${from} to ${to}, only to ${Object.keys(moves).join(', ')}`);
  if (changes.currentState !== undefined && changes.currentState !== from) {
    throw invalid(`currentState is ${changes.currentState}, but the queue pair is in ${from}`);
  }

  const given = Object.keys(changes) as Name[];
  const allowed: Name[] = ['state', ...move.required[type], ...move.optional[type]];
  const missing = move.required[type].filter((name) => !given.includes(name));
  const forbidden = given.filter((name) => !allowed.includes(name));
  const faults = [];
  if (missing.length > 0) faults.push(`also needs ${missing.join(', ')}`);
  if (forbidden.length > 0) faults.push(`cannot set ${forbidden.join(', ')} (it takes ${allowed.join(', ')})`);
  if (faults.length > 0)
    throw invalid(`moving a queue pair of type ${type} from ${from} to ${to} ${faults.join(', and ')}`);

  checkAttributeRanges(changes);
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
