/** What the action `event` does at its moment. */
import type { CmId } from '../cm/id.js';
import { CmEventType } from '../cm/types.js';
import type { Nic } from '../nic.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { Run } from '../run.js';
import { FAILING_QUEUE_PAIR, OF_DEVICE, OF_IDS, OF_QUEUES } from './event-names.js';
import { causeFromRule, type FaultRule } from './rules.js';
import type { Trigger } from './trigger.js';
import { isAmong } from './verbs.js';

const CM_TYPES = {
  addr_change: CmEventType.AddressChange,
  timewait_exit: CmEventType.TimewaitExit,
} as const;

const distinct = <T>(items: readonly (T | undefined)[]): T[] =>
  [...new Set(items)].filter((item) => item !== undefined);

function raiseOnQueues(type: (typeof OF_QUEUES)[number], qps: readonly QueuePair[], rule: FaultRule): number {
  if (type === 'cq_err') {
    const cqs = distinct(qps.flatMap(({ sendCq, receiveCq }) => [sendCq, receiveCq])).filter((cq) => !cq.hasOverrun);
    for (const cq of cqs) cq.fail(causeFromRule(rule));
    return cqs.length;
  }
  if (type === 'srq_err' || type === 'srq_limit_reached') {
    const srqs = distinct(qps.map(({ srq }) => srq));
    for (const srq of srqs) srq.onEvent(type);
    return srqs.length;
  }
  if (!isAmong(FAILING_QUEUE_PAIR, type)) {
    for (const qp of qps) qp.request.onEvent(type);
    return qps.length;
  }
  const working = qps.filter(({ attributes }) => attributes.state !== 'error');
  for (const qp of working) {
    qp.setCause(causeFromRule(rule));
    qp.fail(type);
  }
  return working.length;
}

function raiseOnIds(type: (typeof OF_IDS)[number], all: readonly CmId[]): number {
  if (type === 'disconnected') return all.filter((id) => id.sever()).length;
  const ids = all.filter((id) => (type === 'timewait_exit' ? id.state === 'talking' : id.hasDevice));
  for (const id of ids) {
    if (type === 'device_removal') id.onDeviceRemoved();
    else id.onEvent({ type: CM_TYPES[type] });
  }
  return ids.length;
}

/** Raises the rule's event on all that it picks of one device. Returns how many that is. */
export function raiseEvent(run: Run, { rule, aim }: Trigger): number {
  const { type } = rule;
  const { queuePairs, cm, engine } = run.nic as Nic;
  let count = 0;
  if (run.isRemoved || !aim.covers(run.place)) return 0;
  if (isAmong(OF_DEVICE, type)) {
    run.raise(type);
    count = 1;
  } else if (isAmong(OF_QUEUES, type)) {
    const qps = [...queuePairs.values()].filter((qp) => qp.run === run && !qp.isDestroyed && aim.picks(qp.subject));
    count = raiseOnQueues(type, qps, rule);
    engine.settle();
  } else if (isAmong(OF_IDS, type)) {
    count = raiseOnIds(
      type,
      [...cm.ids].filter((id) => id.run === run && !id.isRemoved && aim.picks(id.subject)),
    );
  }
  if (count > 0) run.explain(`the fault rule "${rule.text}" raises the event ${type}`);
  return count;
}
