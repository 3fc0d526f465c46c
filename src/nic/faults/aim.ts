import { invalid, quote } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { Owner } from '../owner.js';
import { type FaultRule, withinRule } from './rules.js';
import { bare } from './values.js';
import { isAmong, OF_EVERY_DRIVER } from './verbs.js';

/** What a rule can call a device by. */
export interface Place {
  readonly address: Gid;
  /** A device that runs in its driver's thread has none. */
  readonly name?: string;
  /** In a cluster. */
  readonly hostName?: string;
}

/** A call, a queue pair, an id, or one end of a packet. */
export interface Subject {
  readonly place: Place;
  readonly peer?: Gid;
  readonly qpn?: number;
  readonly owner?: Owner;
}

/** The kernel keeps so much of a process's name. */
const NAME_LENGTH = 15;

function asAddress(text: string): Gid | undefined {
  try {
    return Gid.parse(text === 'localhost' ? '127.0.0.1' : text);
  } catch {
    return undefined;
  }
}

function describeNames(names: readonly (string | undefined)[]): string {
  const all = [...new Set(names)];
  return all.length > 2 ? `${all[0]} to ${all.at(-1)}` : all.join(' and ');
}

function findDevices(text: string, places: readonly Place[]): Place[] {
  const address = asAddress(text);
  const isNamed = ({ name, hostName }: Place): boolean =>
    [name, hostName, hostName && `${hostName}/${name}`].some((known) => known && bare(known) === bare(text));
  const found = places.filter((place) => address?.equals(place.address) ?? isNamed(place));
  if (found.length > 0) return found;
  const [{ name, hostName, address: first }] = places;
  const names = describeNames(places.map((place) => place.name ?? String(place.address)));
  const hosts = hostName ? ` on ${describeNames(places.map((place) => place.hostName))}` : '';
  const forms = hostName ? `${hostName}, ${name}, ${hostName}/${name} or ${first}` : (name ?? first);
  throw invalid(`there is no device ${quote(text)}; the run has ${names}${hosts}, so write one such as ${forms}`);
}

function findPeers(text: string, places: readonly Place[]): Gid[] {
  const address = asAddress(text);
  const found = places.filter(({ hostName }) => hostName && bare(hostName) === bare(text));
  if (address || found.length > 0) return address ? [address] : found.map((place) => place.address);
  const hosts = places[0].hostName
    ? `the cluster has ${describeNames(places.map((place) => place.hostName))}`
    : "only a cluster's hosts have names here, so write an IP address";
  throw invalid(`there is no host ${quote(text)}; ${hosts}`);
}

function isProcess({ pid, name }: Owner, text: string): boolean {
  const wanted = text.slice(text.lastIndexOf('/') + 1);
  return /^\d+$/.test(text)
    ? pid === Number(text)
    : bare(name).replace(/\s/g, '') === bare(wanted.slice(0, NAME_LENGTH));
}

/** What the keys `device`, `peer`, `qp` and `process` of a rule pick. */
export class Aim {
  private readonly devices: readonly Place[] | undefined;
  private readonly peers: readonly Gid[] | undefined;

  private constructor(
    private readonly rule: FaultRule,
    places: readonly Place[],
  ) {
    const { device, peer, process, verb } = rule;
    const isInOwnThread = places[0].name === undefined;
    if (isInOwnThread && process !== undefined) throw invalid('process does not apply: the device has only this one');
    if (isInOwnThread && verb !== undefined && !isAmong(OF_EVERY_DRIVER, verb))
      throw invalid(`${verb} can fail only in a stock program; here there are ${OF_EVERY_DRIVER.join(', ')}`);
    this.devices = device === undefined ? undefined : findDevices(device, places);
    this.peers = peer === undefined ? undefined : findPeers(peer, places);
  }

  /** `places` are all devices of the run. It refuses a rule that names another. */
  static of(rule: FaultRule, places: readonly Place[]): Aim {
    return withinRule(rule.text, () => new Aim(rule, places));
  }

  covers(place: Place): boolean {
    return this.devices?.includes(place) ?? true;
  }

  picks({ place, peer, qpn, owner }: Subject): boolean {
    const { qp = qpn, process } = this.rule;
    const isOwned = process === undefined || (owner !== undefined && isProcess(owner, process));
    return this.covers(place) && qp === qpn && isOwned && this.picksPeer(place, peer);
  }

  /** A host is not its own peer, so that a partition leaves its processes in touch with each other. */
  private picksPeer({ hostName }: Place, peer: Gid | undefined): boolean {
    if (!this.peers) return true;
    return hostName !== bare(this.rule.peer ?? '') && this.peers.some((address) => peer?.equals(address));
  }
}
