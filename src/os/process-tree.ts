/** The processes below this one, as /proc shows them. */

import { constants } from 'node:os';
import { syscall, trySyscall } from './addon.js';
import { numbersIn, readProc, targetOf, threadsOf } from './proc.js';

const PR_SET_CHILD_SUBREAPER = 36;
const TCP_LISTEN = '0A';

/** From now on a process whose parent ends stays below this one. */
export function adoptOrphans(): void {
  syscall('prctl', PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
}

/** Those that have not ended, parents first. */
export function descendants(): number[] {
  const children = new Map<number, number[]>();
  for (const pid of numbersIn('')) {
    const stat = readProc(`${pid}/stat`);
    const [state, parent] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    // A process whose first thread has left looks like a zombie.
    if (state === 'Z' && threadsOf(pid).length < 2) continue;
    if (!children.get(Number(parent))?.push(pid)) children.set(Number(parent), [pid]);
  }
  const found = [process.pid];
  for (const pid of found) found.push(...(children.get(pid) ?? []));
  return found.slice(1);
}

/** False if that is not permitted. */
export const signalThread = (pid: number, tid: number, signal: number): boolean =>
  trySyscall('tgkill', pid, tid, signal) !== -constants.errno.EPERM;

/** Whether the thread is there, and takes the signal. */
export function acceptsSignal(tid: number, signal: number): boolean {
  const [, blocked] = /^SigBlk:\s*(\w+)/m.exec(readProc(`${tid}/status`)) ?? [];
  return blocked !== undefined && (BigInt(`0x${blocked}`) & (1n << BigInt(signal - 1))) === 0n;
}

/** The longest that one of its threads has been ready to run, and has had no processor. */
export const millisecondsStarved = (pid: number): number =>
  Math.max(
    0,
    ...threadsOf(pid).map((tid) => Number(readProc(`${pid}/task/${tid}/schedstat`).split(' ')[1] ?? 0) / 1e6),
  );

export function listensOnTcp(pid: number): boolean {
  const files = new Set(numbersIn(`${pid}/fd`).map((fd) => targetOf(pid, fd)));
  const rows = ['tcp', 'tcp6'].flatMap((table) => readProc(`${pid}/net/${table}`).split('\n'));
  const sockets = rows.map((row) => row.trim().split(/\s+/));
  return sockets.some(({ 3: state, 9: inode }) => state === TCP_LISTEN && files.has(`socket:[${inode}]`));
}
