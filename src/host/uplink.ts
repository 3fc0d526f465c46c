/** `--replay` and `--tap`: the launcher opens them, with its own folder and rights, and the daemon connects them to the run. */

import { invalid } from '../model/errors.js';
import { openCapture, Replay } from '../nic/ethernet/replay.js';
import { openTap, TapDevice } from '../nic/ethernet/tap.js';
import { macOf } from '../nic/port.js';
import type { Run } from '../nic/run.js';
import type { Host } from './call.js';
import type { Manifest } from './manifest.js';

export interface UplinkOptions {
  readonly replay?: string;
  readonly tap?: string;
  readonly adapter?: string;
  /** The families that `adapter` chooses among. */
  readonly manifests?: readonly Manifest[];
}

/** Descriptors, under the names that `attachUplink` asks for. */
export function openUplink({ replay, tap, adapter = '', manifests = [] }: UplinkOptions): Record<string, number> {
  if (replay !== undefined && tap !== undefined) throw invalid('a run takes --replay or --tap, but not both');
  const able = manifests.filter(({ hasRawEthernet }) => hasRawEthernet).map(({ name }) => name);
  if ((replay ?? tap) !== undefined && !able.includes(adapter)) {
    const option = tap === undefined ? 'replay' : 'tap';
    throw invalid(`--${option} needs --adapter ${able.join(' or ')}, the device that has raw Ethernet`);
  }
  if (replay !== undefined) return { replay: openCapture(replay) };
  return tap === undefined ? {} : { tap: openTap(tap.trim()) };
}

export function attachUplink(
  host: Host,
  run: Run,
  takeFile: (name: string) => number | undefined,
  warn: (text: string) => void,
): void {
  const { ethernet, port } = host.nic;
  const replay = takeFile('replay');
  const tap = replay === undefined ? takeFile('tap') : undefined;
  if (replay !== undefined) run.uplink = new Replay(ethernet, run, warn, replay, macOf(port.address));
  if (tap !== undefined) run.uplink = new TapDevice(ethernet, run, warn, tap, () => host.runEngine());
}
