/** Queries, user contexts, protection domains and address handles. */
import { constants } from 'node:os';
import { DEFAULT_PKEY, mtuCode, PORT_NUMBER } from '../../../model/attributes.js';
import { addCounters, COUNTER_NAMES, Counter } from '../../../model/counters.js';
import { checkRange, VerbsError } from '../../../model/errors.js';
import { LIMITS } from '../../../model/limits.js';
import { ACK_DELAY } from '../../../nic/cm/timing.js';
import { guidOf } from '../../../nic/port.js';
import { COMMANDS, FIRST_EXTENSION } from '../abi.js';
import { decodePath, encodeText } from '../fields.js';
import { DEVICE_ID, MAX_QUEUE_SIZE, PAGE, PortState } from '../layout.js';
import { MAX_CQ_SIZE, MAX_FAST_PAGES, MAX_GROUPS } from '../limits.js';
import type { Handlers } from './guest.js';

const VIRTIO_VENDOR_ID = 0x1af4;
const ATOMIC_AMONG_QUEUE_PAIRS = 1;

/** The bits of `enum ibv_device_cap_flags`. */
const enum Capability {
  BadPkeyCounter = 1 << 1,
  BadQkeyCounter = 1 << 2,
  CurrentQpState = 1 << 7,
  SystemImageGuid = 1 << 11,
  RnrNak = 1 << 12,
  SrqResize = 1 << 13,
  Windows = 1 << 17,
  FastRegistration = 1 << 21,
  WindowsOfType2b = 1 << 24,
  All = BadPkeyCounter |
    BadQkeyCounter |
    CurrentQpState |
    SystemImageGuid |
    RnrNak |
    SrqResize |
    Windows |
    FastRegistration |
    WindowsOfType2b,
}

const IP_BASED_GIDS = 1 << 26;
const PORT_STATES = {
  active: { state: PortState.Active, phys_state: 5 },
  down: { state: PortState.Down, phys_state: 3 },
};

const EXTENSIONS = Object.values(COMMANDS)
  .filter(({ code }) => code >= FIRST_EXTENSION)
  .reduce((bits, { code }) => bits | (1n << BigInt(code - FIRST_EXTENSION)), 0n);

const checkPort = (port: number): number => checkRange('the port', port, PORT_NUMBER, PORT_NUMBER);

export const DEVICE_COMMANDS: Handlers = {
  QUERY_DEVICE: ({ nic, limits }) => ({
    sys_image_guid: guidOf(nic.port.address),
    max_mr_size: limits.maxMrSize,
    page_size_cap: PAGE,
    vendor_id: VIRTIO_VENDOR_ID,
    vendor_part_id: DEVICE_ID,
    hw_ver: 1,
    device_cap_flags: Capability.All,
    max_qp: limits.maxQp,
    max_qp_wr: MAX_QUEUE_SIZE,
    max_sge: LIMITS.maxSge,
    max_sge_rd: LIMITS.maxSge,
    max_cq: limits.maxCq,
    max_cqe: MAX_CQ_SIZE,
    max_mr: limits.maxMr,
    max_mw: limits.maxMr,
    max_pd: limits.maxPd,
    max_qp_rd_atom: limits.maxQpRdAtom,
    max_qp_init_rd_atom: limits.maxQpInitRdAtom,
    max_res_rd_atom: limits.maxQpRdAtom * limits.maxQp,
    atomic_cap: ATOMIC_AMONG_QUEUE_PAIRS,
    max_mcast_grp: MAX_GROUPS,
    max_mcast_qp_attach: limits.maxQp,
    max_total_mcast_qp_attach: MAX_GROUPS * limits.maxQp,
    max_ah: limits.maxAh,
    max_srq: limits.maxSrq,
    max_srq_wr: MAX_QUEUE_SIZE,
    max_srq_sge: LIMITS.maxSge,
    max_pkeys: 1,
    local_ca_ack_delay: ACK_DELAY,
    phys_port_cnt: 1,
  }),

  QUERY_PORT({ nic, run }, { port }) {
    checkPort(port);
    return {
      ...PORT_STATES[run.portState],
      max_mtu: mtuCode(4096),
      active_mtu: mtuCode(nic.port.mtu),
      gid_tbl_len: nic.port.gids.length,
      ip_gids: 1,
      port_cap_flags: IP_BASED_GIDS,
      max_msg_sz: LIMITS.maxMessageSize,
      bad_pkey_cntr: nic.counters[Counter.BadPkey],
      qkey_viol_cntr: nic.counters[Counter.BadQkey],
      pkey_tbl_len: 1,
      max_vl_num: 1,
      // Four lanes of 10 Gb/s, as the other adapters say.
      active_width: 2,
      active_speed: 4,
    };
  },

  QUERY_GID({ nic: { port } }, request) {
    checkPort(request.port);
    return { gid: port.gids[checkRange('the GID index', request.index, 0, port.gids.length - 1)]?.bytes };
  },

  QUERY_PKEY(_guest, { port, index }) {
    checkPort(port);
    checkRange('the P_Key index', index, 0, 0);
    return { pkey: DEFAULT_PKEY };
  },

  QUERY_EXTENSIONS: () => ({ commands: EXTENSIONS, max_inline_data: LIMITS.maxInline, max_num_sg: MAX_FAST_PAGES }),

  QUERY_ERROR: ({ lastRefusal }) =>
    lastRefusal ? { errno: constants.errno[lastRefusal.code], text: encodeText(lastRefusal.message) } : {},

  /** The NIC's totals would tell the guest of its neighbours' traffic. */
  QUERY_COUNTERS({ nic, qps, counters }) {
    const sum = counters.slice();
    for (const { qp } of qps.objects.values()) addCounters(sum, qp.counters);
    for (const ofPort of [Counter.BadPkey, Counter.BadQkey]) sum[ofPort] = nic.counters[ofPort];
    return { counters: new Uint8Array(BigUint64Array.from(sum.subarray(0, COUNTER_NAMES.length), BigInt).buffer) };
  },

  CREATE_UC({ contexts }) {
    contexts.checkRoom();
    return { ctx_handle: contexts.add({ destroy: () => {} }) };
  },

  DEALLOC_UC({ contexts, pds }, { ctx_handle }) {
    contexts.get(ctx_handle);
    if ([...pds.objects.values()].some(({ context }) => context === ctx_handle)) {
      throw new VerbsError('EBUSY', 'the user context still has a protection domain');
    }
    contexts.destroy(ctx_handle);
    return {};
  },

  CREATE_PD({ nic, run, contexts, pds }, { ctx_handle }) {
    if (ctx_handle !== 0) contexts.get(ctx_handle);
    pds.checkRoom();
    const pd = nic.createPd(run);
    return { pdn: pds.add({ pd, context: ctx_handle, destroy: () => pd.destroy() }) };
  },

  DESTROY_PD({ pds }, { pdn }) {
    pds.destroy(pdn);
    return {};
  },

  CREATE_AH({ nic, pds, addressHandles }, { pdn, attr }) {
    addressHandles.checkRoom();
    const handle = nic.createAddressHandle(pds.get(pdn).pd, decodePath(attr));
    return { ahn: addressHandles.add(handle, handle.number) };
  },

  DESTROY_AH({ addressHandles }, { ahn }) {
    addressHandles.destroy(ahn);
    return {};
  },
};
