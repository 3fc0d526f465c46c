import { mtuCode, PORT_NUMBER } from '../../model/attributes.js';
import { Counter } from '../../model/counters.js';
import { checkRange } from '../../model/errors.js';
import { LIMITS } from '../../model/limits.js';
import { ACK_DELAY } from '../../nic/cm/timing.js';
import { gidTableSize, guidOf, type Port } from '../../nic/port.js';
import { processorCount } from '../../os/load.js';
import type { GivensOf } from '../../os/struct.js';
import { PACKAGE_VERSION } from '../control.js';
import { DEVICE, EXTENDED_DEVICE, type ODP_CAPABILITIES, PORT, QUERY_PORT, RESPONSE_ONLY } from './abi.js';
import { CommandCode, type Handlers } from './command.js';
import type { Context } from './context.js';
import type { Family } from './family.js';

/** One for each processor. */
export const completionVectors = processorCount;

/** No process has a larger address space. */
export const LARGEST_REGION = 2 ** 53;

export const bitsAt = (positions: Record<string, number>): bigint =>
  Object.values(positions).reduce((bits, position) => bits | (1n << BigInt(position)), 0n);

export const COMMON_CAPABILITIES = bitsAt({
  badPkeyCounter: 1,
  badQkeyCounter: 2,
  currentQpState: 7,
  portActiveEvent: 10,
  systemImageGuid: 11,
  rnrNak: 12,
  memoryWindows: 17,
  invalidation: 21,
  windowsOfType2b: 24,
});

export const FLUSHES = bitsAt({ flushForVisibility: 38 });

/** What works with on-demand paging on a reliable transport. */
export const PAGED_RELIABLY = Number(bitsAt({ send: 0, receive: 1, write: 2, read: 3, atomic: 4, srq: 5 }));

/** No memory is ever pinned, so on-demand paging is the same as any other registration. */
export const onDemandPaging = (moreForRc = 0n): GivensOf<typeof ODP_CAPABILITIES> => ({
  general_caps: bitsAt({ explicit: 0, implicit: 1 }),
  'per_transport_caps.rc_odp_caps': PAGED_RELIABLY | Number(moreForRc),
  'per_transport_caps.uc_odp_caps': Number(bitsAt({ send: 0, receive: 1, write: 2, srq: 5 })),
  'per_transport_caps.ud_odp_caps': Number(bitsAt({ send: 0, receive: 1, srq: 5 })),
});

const ATOMIC_AMONG_QUEUE_PAIRS = 1;

/** Of `enum rdma_node_type`, with its name in sysfs. */
export const nodeTypeOf = ({ ownFabric }: Family): [number, string] => (ownFabric ? [7, 'unspecified'] : [1, 'CA']);

export const firmwareOf = (family: Family): string => family.firmware ?? PACKAGE_VERSION;

function describeDevice({ nic, family }: Context): GivensOf<typeof DEVICE> {
  const guid = guidOf(nic.port.address);
  return {
    fw_ver: firmwareOf(family)
      .split('.', 3)
      .reduce((bits, part) => (bits << 16n) | BigInt(Number.parseInt(part, 10)), 0n),
    node_guid: guid,
    sys_image_guid: guid,
    max_mr_size: LARGEST_REGION,
    page_size_cap: 0xfffff000,
    device_cap_flags: Number(BigInt.asUintN(32, family.capabilities)),
    max_qp: LIMITS.maxQp,
    max_qp_wr: LIMITS.maxQueueSize,
    max_sge: LIMITS.maxSge,
    max_sge_rd: LIMITS.maxSge,
    max_cq: LIMITS.maxCq,
    max_cqe: LIMITS.maxCqSize,
    max_mr: LIMITS.maxRegion,
    max_pd: LIMITS.maxPd,
    max_qp_rd_atom: LIMITS.maxReadAtomic,
    max_qp_init_rd_atom: LIMITS.maxReadAtomic,
    max_res_rd_atom: LIMITS.maxReadAtomic * LIMITS.maxQp,
    atomic_cap: ATOMIC_AMONG_QUEUE_PAIRS,
    max_mw: LIMITS.maxWindow,
    max_mcast_grp: LIMITS.maxMulticastGroup,
    max_mcast_qp_attach: LIMITS.maxMulticastAttach,
    max_total_mcast_qp_attach: LIMITS.maxMulticastGroup * LIMITS.maxMulticastAttach,
    max_ah: LIMITS.maxAddressHandle,
    max_srq: LIMITS.maxSrq,
    max_srq_wr: LIMITS.maxQueueSize,
    max_srq_sge: LIMITS.maxSge,
    max_pkeys: 1,
    local_ca_ack_delay: ACK_DELAY,
    phys_port_cnt: 1,
    ...family.device,
  };
}

/** In units of 100 Mb/s: the port's width times its speed. */
export const PORT_SPEED = 400;

const ACTIVE_ETHERNET_PORT = {
  port_cap_flags: Number(bitsAt({ connectionManager: 16, ipBasedGids: 26 })),
  flags: Number(bitsAt({ grhRequired: 0 })),
  state: 4,
  phys_state: 5,
  link_layer: 2,
  // Four lanes of 10 Gb/s. Libraries choose their protocols by this, and it is about what the NIC reaches.
  active_width: 2,
  active_speed: 4,
  lmc: 0,
  max_vl_num: 1,
  pkey_tbl_len: 1,
  max_mtu: mtuCode(4096),
  max_msg_sz: LIMITS.maxMessageSize,
};

const NOT_ETHERNET = { port_cap_flags: 0, flags: 0, link_layer: 0 };

const PORT_DISABLED = { state: 1, phys_state: 3 };
const PORT_POLLING = { state: 1, phys_state: 2 };

/** Of an interface that is up without a carrier, Soft-RoCE says that it polls. The cards' drivers do not tell. */
const downStateOf = ({ isEnabled, isActive }: Port, { isSoftware }: Family): typeof PORT_DISABLED =>
  isSoftware && isEnabled && !isActive ? PORT_POLLING : PORT_DISABLED;

/** The answer to `ibv_query_port`, which sysfs shows too. */
export function describePort({ nic, run, family }: Pick<Context, 'nic' | 'run' | 'family'>) {
  nic.port.refresh();
  return {
    ...ACTIVE_ETHERNET_PORT,
    ...(family.ownFabric && { ...NOT_ETHERNET, ...family.ownFabric(nic.port.mtu) }),
    ...(run.portState === 'down' && downStateOf(nic.port, family)),
    active_mtu: mtuCode(nic.port.mtu),
    gid_tbl_len: gidTableSize(family.addressIndexes),
    bad_pkey_cntr: nic.counters[Counter.BadPkey],
    qkey_viol_cntr: nic.counters[Counter.BadQkey],
  };
}

export function checkPort(port: number): void {
  checkRange('the port', port, PORT_NUMBER, PORT_NUMBER);
}

export const DEVICE_COMMANDS: Handlers = {
  [CommandCode.QueryDevice](context, command) {
    command.read(RESPONSE_ONLY, DEVICE);
    command.respond(DEVICE, describeDevice(context));
  },

  [CommandCode.Extended + CommandCode.QueryDevice](context, command) {
    command.read(RESPONSE_ONLY, DEVICE);
    command.providerResponse = context.describeDevice?.();
    command.respond(EXTENDED_DEVICE, {
      ...context.family.extendedDevice,
      base: describeDevice(context),
      response_length: Math.min(command.output.length, EXTENDED_DEVICE.size),
      device_cap_flags_ex: context.family.capabilities,
    });
  },

  [CommandCode.QueryPort](context, command) {
    checkPort(command.read(QUERY_PORT, PORT).port_num);
    command.respond(PORT, describePort(context));
  },
};
