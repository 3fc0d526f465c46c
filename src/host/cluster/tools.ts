import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { findProgram } from '../../os/executable.js';

const PACKAGES = {
  env: 'coreutils',
  hostname: 'hostname',
  ip: 'iproute2',
  mount: 'mount',
  nsenter: 'util-linux',
  setpriv: 'util-linux',
  unshare: 'util-linux',
} as const;

/** The path of a program that builds the cluster. A user's PATH may lack the system's folders. */
export function tool(name: keyof typeof PACKAGES): string {
  const folders = ['', '/usr/bin/', '/bin/', '/usr/sbin/', '/sbin/'];
  const path = folders.map((folder) => findProgram(folder + name)).find((found) => found !== undefined);
  if (path) return path;
  throw new Error(`a cluster needs the program ${name}; on Debian: apt-get install ${PACKAGES[name]}`);
}

export async function runTool([program, ...args]: readonly string[], input: readonly string[] = []): Promise<void> {
  const running = promisify(execFile)(program, args);
  running.child.stdin?.on('error', () => {}).end(input.map((line) => `${line}\n`).join(''));
  await running.catch(({ stderr, message }) => {
    throw new Error(`the cluster cannot be built: ${(stderr || message).split('\n')[0]}`);
  });
}

/** The words before a command that is to run on the host that the process `pid` is in. */
export const onHost = (pid: number): string[] => [
  tool('nsenter'),
  ...[`--target=${pid}`, '--net', '--uts', '--ipc', '--mount', '--wd', '--'],
];
