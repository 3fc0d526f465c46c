import { readFileSync } from 'node:fs';

const CAP_NET_BIND_SERVICE = 1n << 10n;

/** True as well for a process that cannot be seen from here. */
export function mayBindLowPorts(pid: number): boolean {
  try {
    const [, effective] = /^CapEff:\s*(\w+)/m.exec(readFileSync(`/proc/${pid}/status`, 'latin1')) ?? [];
    return (BigInt(`0x${effective}`) & CAP_NET_BIND_SERVICE) !== 0n;
  } catch {
    return true;
  }
}
