import { readdir, readFile, readlink } from 'node:fs/promises';

const ESTABLISHED = '01';
const MOST_DESCRIPTORS = 1024;

/** /proc writes an address as words in host order. */
const decodeIp = (field: string): Buffer => Buffer.from(field.split(':')[0], 'hex').swap32();

/** The addresses, of 4 or 16 bytes, with which a process has TCP connections. None if /proc does not show them. */
export async function tcpPeersOf(pid: number): Promise<Buffer[]> {
  const fds = (await readdir(`/proc/${pid}/fd`).catch(() => [])).slice(0, MOST_DESCRIPTORS);
  const files = new Set(await Promise.all(fds.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => ''))));
  const tables = await Promise.all(
    ['tcp', 'tcp6'].map((name) => readFile(`/proc/net/${name}`, 'latin1').catch(() => '')),
  );
  return tables
    .flatMap((table) => [...table.matchAll(/^ *\d+: \S+ (\S+) (\S+)(?: +\S+){5} +(\d+)/gm)])
    .filter(([, , state, inode]) => state === ESTABLISHED && files.has(`socket:[${inode}]`))
    .map(([, remote]) => decodeIp(remote));
}
