import { readFileSync } from 'node:fs';

const CAP_NET_BIND_SERVICE = 1n << 10n;
const CAP_NET_ADMIN = 1n << 12n;
const CAP_SYS_ADMIN = 1n << 21n;

function hasAll(pid: number | 'self', capabilities: bigint): boolean {
  const [, effective] = /^CapEff:\s*(\w+)/m.exec(readFileSync(`/proc/${pid}/status`, 'latin1')) ?? [];
  return (BigInt(`0x${effective}`) & capabilities) === capabilities;
}

/** True as well for a process that cannot be seen from here. */
export function mayBindLowPorts(pid: number): boolean {
  try {
    return hasAll(pid, CAP_NET_BIND_SERVICE);
  } catch {
    return true;
  }
}

/** False for a process that cannot be seen from here. */
export function mayAdministerNetwork(pid: number): boolean {
  try {
    return hasAll(pid, CAP_NET_ADMIN);
  } catch {
    return false;
  }
}

/** Whether this process can make namespaces and networks without a user namespace. */
export const mayMakeNamespaces = (): boolean => hasAll('self', CAP_SYS_ADMIN | CAP_NET_ADMIN);
