/** Finds the user's NICs in this network namespace, and asks them for what `stat`, `dump` and `doctor` show. */
import { readFileSync } from 'node:fs';
import { VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { NicPlace, Snapshot } from '../../nic/observation/snapshot.js';
import { fetchSnapshot, SOCKET_NAMES } from './connection.js';
import { DEFAULT_ADDRESS } from './run.js';

type Question = 'stat' | 'dump';

const PLACES: readonly NicPlace[] = ['daemon', 'program'];

/** By the names of their sockets, which the kernel lists. */
export function addressesIn(place: NicPlace): Gid[] {
  const sockets = readFileSync('/proc/self/net/unix', 'latin1').split('\n');
  const prefix = `@${SOCKET_NAMES[place]('')}`;
  const names = sockets.map((line) => line.slice(line.lastIndexOf(' ') + 1)).filter((name) => name.startsWith(prefix));
  return [...new Set(names)].flatMap((name) => {
    try {
      return Gid.parse(name.slice(prefix.length));
    } catch {
      return [];
    }
  });
}

const defaultFirst = (one: Gid, other: Gid): number =>
  Number(other.equals(DEFAULT_ADDRESS)) - Number(one.equals(DEFAULT_ADDRESS)) || Buffer.compare(one.bytes, other.bytes);

/** All of them, with the default address first. One that does not answer hides no other. */
export async function surveyAll<T = Snapshot>(type: Question): Promise<{ found: T[]; problems: Error[] }> {
  const nics = PLACES.flatMap((place) => addressesIn(place).map((address) => ({ address, place })));
  nics.sort((one, other) => defaultFirst(one.address, other.address));
  const answers = await Promise.allSettled(nics.map(({ address, place }) => fetchSnapshot<T>(address, type, place)));
  return {
    found: answers.flatMap((answer) => (answer.status === 'fulfilled' && answer.value ? [answer.value] : [])),
    problems: answers.flatMap((answer) => (answer.status === 'rejected' ? [answer.reason] : [])),
  };
}

const noNic = (where: string): VerbsError =>
  new VerbsError('ENODEV', `no NIC of yours runs at ${where}; one runs while \`verbwire run\` does`);

async function askAt<T>(address: Gid, type: Question): Promise<T> {
  const found = (await fetchSnapshot<T>(address, type)) ?? (await fetchSnapshot<T>(address, type, 'program'));
  if (!found) throw noNic(address.toString());
  return found;
}

/** Those at `addresses`, or all if that is empty. It finds at least one, or throws. */
export async function survey<T = Snapshot>(
  addresses: readonly Gid[],
  type: Question,
  warn: (text: string) => void,
): Promise<T[]> {
  if (addresses.length > 0) return Promise.all(addresses.map((address) => askAt<T>(address, type)));
  const { found, problems } = await surveyAll<T>(type);
  const failure =
    found.length > 0 ? undefined : (problems.pop() ?? noNic(`${DEFAULT_ADDRESS}, nor at another address`));
  for (const { message } of problems) warn(message);
  if (failure) throw failure;
  return found;
}
