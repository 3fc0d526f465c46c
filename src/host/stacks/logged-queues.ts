/** Joins a stock program's queues to its call log. Each function returns what undoes it, or nothing if there is no log. */

import { acceptsSends } from '../../model/attributes.js';
import type { Stack } from '../../model/stack.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { SharedReceiveQueue } from '../../nic/queues/shared-receive-queue.js';
import type { Client } from '../call.js';
import type { UserQp } from '../uverbs/user-qp.js';
import type { CallLog, LoggedQueue } from './call-log.js';

export type Unlog = (() => void) | undefined;

function add(log: CallLog, tag: bigint, queue: LoggedQueue): Unlog {
  log.queues.set(Number(tag), queue);
  if (queue.receives) queue.receives.readNews = log.readNews;
  return () => log.queues.delete(Number(tag));
}

export function logQp(log: CallLog | undefined, userQp: UserQp): Unlog {
  const { qp, events } = userQp;
  const { postedSends, postedReceives } = qp;
  if (!log) return undefined;
  if (qp.checks) qp.checks.maxSend = userQp.device.capacity.maxSend;
  if (qp.type === 'ud' && qp.receiveCq?.checks) {
    qp.receiveCq.checks.seesReceives = true;
    log.logReceivePolls();
  }
  if (postedSends) postedSends.readNews = log.readNews;
  const sends = postedSends && {
    onPosting: (stack: Stack) => postedSends.onPosting(stack),
    onPosted(hasFailed: boolean, stack: Stack): void {
      const mayRead = acceptsSends(qp.attributes.state);
      if (mayRead) userQp.onDoorbell();
      // Its program may cancel the entries that have not started.
      postedSends.onPosted(mayRead && !qp.drainsOnSignatureError);
      if (hasFailed) qp.checks?.onRefused(stack);
    },
  };
  return add(log, events.tag, { sends, receives: postedReceives, checks: qp.checks });
}

export const logSrq = (log: CallLog | undefined, tag: bigint, srq: SharedReceiveQueue): Unlog =>
  log && add(log, tag, { receives: srq.postedReceives });

/** Waiting after each poll of a receive takes time, so that is done only where a check needs it. */
export function logCq({ log, memory }: Client, tag: bigint, { checks, sink }: CompletionQueue): Unlog {
  if (!log || !checks || !memory.checks) return undefined;
  checks.seesReceives = memory.checks.hasShadow || sink.blindCapacity !== undefined;
  if (checks.seesReceives) log.logReceivePolls();
  return add(log, tag, { polls: checks });
}
