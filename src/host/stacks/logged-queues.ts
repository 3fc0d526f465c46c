/** Joins a stock program's queues to its call log. Each function returns what undoes it, or nothing if there is no log. */
import { acceptsSends } from '../../model/attributes.js';
import type { Stack } from '../../model/stack.js';
import type { SharedReceiveQueue } from '../../nic/queues/shared-receive-queue.js';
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
  if (postedSends) postedSends.readNews = log.readNews;
  const sends = postedSends && {
    onPosting: (stack: Stack) => postedSends.onPosting(stack),
    onPosted(): void {
      const mayRead = acceptsSends(qp.attributes.state);
      if (mayRead) userQp.onDoorbell();
      postedSends.onPosted(mayRead);
    },
  };
  return add(log, events.tag, { sends, receives: postedReceives });
}

export const logSrq = (log: CallLog | undefined, tag: bigint, srq: SharedReceiveQueue): Unlog =>
  log && add(log, tag, { receives: srq.postedReceives });
