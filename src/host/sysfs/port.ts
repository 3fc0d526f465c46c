/** A device's `ports/1`. */
import { DEFAULT_PKEY } from '../../model/attributes.js';
import { Gid } from '../../model/gid.js';
import { hex } from '../../model/text.js';
import { ONE_ADDRESS_INDEX } from '../../nic/port.js';
import type { RunDevice } from '../devices.js';
import { readCounters } from '../port-counters.js';
import { describePort } from '../uverbs/device-commands.js';
import type { Entries } from './file-tree.js';

/** By their numbers in the answer to `ibv_query_port`. */
const STATES = ['NOP', 'DOWN', 'INIT', 'ARMED', 'ACTIVE'];
const PHYSICAL_STATES = ['<unknown>', 'Sleep', 'Polling', 'Disabled', 'PortConfigurationTraining', 'LinkUp'];
const LANES: Record<number, number> = { 1: 1, 2: 4, 4: 8, 8: 12, 16: 2 };
const LANE_SPEEDS: Record<number, [gigabits: number, name: string]> = {
  1: [2.5, 'SDR'],
  2: [5, 'DDR'],
  4: [10, 'QDR'],
  8: [10, 'FDR10'],
  16: [14, 'FDR'],
  32: [25, 'EDR'],
  64: [50, 'HDR'],
  128: [100, 'NDR'],
};

const NO_GID = Gid.ZERO.toFullString();

const queryPort = ({ host, run, family }: RunDevice) => describePort({ nic: host.nic, run, family });

const gidsOf = ({ host, family }: RunDevice) => host.nic.port.gidTable(family.addressIndexes);

/** What a read must find as it is at that moment. */
export function addLivePortFiles(entries: Entries, folder: string, device: RunDevice): void {
  const { state, phys_state, active_width, active_speed } = queryPort(device);
  const [lanes, [gigabits, speed]] = [LANES[active_width], LANE_SPEEDS[active_speed]];
  entries.liveFiles(folder, {
    state: `${state}: ${STATES[state]}`,
    phys_state: `${phys_state}: ${PHYSICAL_STATES[phys_state]}`,
    rate: `${lanes * gigabits} Gb/sec (${lanes}X ${speed})`,
  });
  const gids = gidsOf(device);
  for (const index of device.family.addressIndexes ?? ONE_ADDRESS_INDEX)
    entries.liveFiles(`${folder}/gids`, { [index]: gids[index]?.toFullString() ?? NO_GID });
  for (const [name, values] of Object.entries(readCounters(device.family, device.host.nic, device.run)))
    entries.liveFiles(`${folder}/${name}`, values);
}

export function addPort(entries: Entries, folder: string, device: RunDevice): void {
  const { host, family } = device;
  entries.files(folder, {
    link_layer: family.ownFabric ? 'Unknown' : 'Ethernet',
    lid: '0x0',
    lid_mask_count: queryPort(device).lmc,
    sm_lid: '0x0',
    sm_sl: 0,
    cap_mask: `0x${queryPort(device).port_cap_flags.toString(16).padStart(8, '0')}`,
    'pkeys/0': hex(DEFAULT_PKEY),
    // For how many milliseconds a value may be reused. Ours never are.
    'hw_counters/lifespan': 0,
  });
  for (const kind of ['types', 'ndevs']) entries.folder(`${folder}/gid_attrs/${kind}`);
  for (const [index, gid] of gidsOf(device).entries()) {
    entries.files(`${folder}/gids`, { [index]: gid?.toFullString() ?? NO_GID });
    if (gid && !family.ownFabric)
      entries.files(`${folder}/gid_attrs`, { [`types/${index}`]: 'RoCE v2', [`ndevs/${index}`]: host.device.name });
  }
  addLivePortFiles(entries, folder, device);
}
