/** Which device an id gets, where its owner has several. */
import { VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { ADDRESS_ADVICE } from '../port.js';
import type { Run } from '../run.js';
import type { ConnectionManager } from './manager.js';

export interface CmDevice {
  readonly manager: ConnectionManager;
  readonly run: Run;
}

export interface DeviceChoice {
  readonly devices: readonly CmDevice[];
  /** The one by which the system's routes lead to the destination. */
  byRoute?(destination: Gid): CmDevice | undefined;
}

const addressOf = ({ manager }: CmDevice): Gid => manager.port.address;

/** For a call that any of them could serve. */
export const firstWorking = (devices: readonly CmDevice[]): CmDevice =>
  devices.find(({ run }) => !run.isRemoved && !run.faults?.fatal) ?? devices[0];

/** Those on which an id that binds to `ip` takes its port: one for its own address, all for a wildcard or "localhost". */
export function devicesFor({ devices }: DeviceChoice, ip: Gid): readonly CmDevice[] {
  const own = devices.find((device) => addressOf(device).equals(ip));
  if (own) return [own];
  if (ip.isUnspecified || devices.every(({ manager }) => manager.isOwn(ip))) return devices;
  const which = devices.length === 1 ? 'this NIC, which is' : 'any of the NICs, which are';
  const advice = !ip.isLoopback && devices.every((device) => addressOf(device).isLoopback) ? `. ${ADDRESS_ADVICE}` : '';
  const addresses = devices.map(addressOf).join(', ');
  throw new VerbsError('EADDRNOTAVAIL', `${ip} is not the address of ${which} ${addresses}${advice}`);
}

/** Of the devices that an id is bound on, the one that it leaves by. If no route names one, the first that could get there. */
export function deviceToward(choice: DeviceChoice, bound: readonly CmDevice[], destination: Gid): CmDevice {
  if (bound.length === 1) return bound[0];
  const ofVersion = bound.filter((device) => addressOf(device).isIpv4 === destination.isIpv4);
  return (
    bound.find((device) => addressOf(device).equals(destination)) ??
    (destination.isUnspecified ? undefined : choice.byRoute?.(destination)) ??
    ofVersion.find((device) => addressOf(device).isLoopback === destination.isLoopback) ??
    ofVersion[0] ??
    bound[0]
  );
}
