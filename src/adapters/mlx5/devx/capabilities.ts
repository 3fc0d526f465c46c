/** What the firmware says of the device. Whatever is not set here is not advertised. */

import { PAGED_RELIABLY } from '../../../host/uverbs/device-commands.js';
import { LIMITS } from '../../../model/limits.js';
import { ATOMIC_BYTES } from '../../../model/operations.js';
import { ACK_DELAY } from '../../../nic/cm/timing.js';
import { MAX_INDIRECT_DEPTH, MAX_INDIRECT_ELEMENTS } from '../../../nic/memory/regions.js';
import { guidOf, macOf } from '../../../nic/port.js';
import { ROCE_PORT } from '../../../wire/ip.js';
import { TICKS_PER_MILLISECOND } from '../completion-entries.js';
import { LARGEST_RING, LOG_MAX_STREAMS } from '../device.js';
import { LARGEST_COPY, LARGEST_RECEIVE_ENTRY, LARGEST_SEND_ENTRY, SEND_REGISTER_BYTES } from '../layout.js';
import { LOG_LIST_SIZE } from '../tags/layout.js';
import type { Mlx5Context } from '../uverbs/context.js';
import * as abi from './abi.js';
import { type FirmwareCommand, general } from './command.js';
import { encode } from './mailbox.js';
import { MAX_RESERVED_QPNS, RESERVED_QPN } from './reserved-qpns.js';

const { log2 } = Math;
const ETHERNET = 1;
const ROCE_V2 = 2;
const [IPV4, IPV6] = [0, 1];
const [COMPARE_AND_SWAP, FETCH_AND_ADD] = [1, 2];

/** As on a ConnectX-5, since programs take this many for granted. The NIC could have more under way. */
const DC_READS = 16;

const GENERAL = encode(abi.GENERAL_CAPABILITIES, {
  hca_cap_2: true,
  port_type: ETHERNET,
  num_ports: 1,
  roce: true,
  local_ca_ack_delay: ACK_DELAY,
  rc: true,
  uc: true,
  ud: true,
  dct: true,
  atomic: true,
  pg: true,
  block_lb_mc: true,
  qpc_extension: true,
  cqe_version: 1,
  cq_oi: true,
  basic_cyclic_rcv_wqe: true,
  fixed_buffer_size: true,
  bf: true,
  log_bf_reg_size: log2(2 * SEND_REGISTER_BYTES),
  log_pg_sz: 12,
  sho: true,
  sigerr_cqe: true,
  sigerr_domain_and_sig_type: true,
  drain_sigerr: true,
  sig_crc32c: true,
  sig_block_4048: true,
  dma_mmo_sq: true,
  log_dma_mmo_max_size: log2(LARGEST_COPY),
  tag_matching: true,
  rndv_offload_rc: true,
  rndv_offload_dc: true,
  log_tag_matching_list_sz: LOG_LIST_SIZE,
  log_max_xrq: log2(LIMITS.maxSrq),
  log_max_pd: log2(LIMITS.maxPd),
  log_max_qp: log2(LIMITS.maxQp),
  log_max_cq: log2(LIMITS.maxCq),
  log_max_srq: log2(LIMITS.maxSrq),
  log_max_rmp: log2(LIMITS.maxSrq),
  log_max_mkey: log2(LIMITS.maxRegion),
  log_max_msg: log2(LIMITS.maxMessageSize),
  log_max_qp_sz: log2(LARGEST_RING),
  log_max_srq_sz: log2(LARGEST_RING),
  log_max_wq_sz: log2(LARGEST_RING),
  log_max_cq_sz: log2(LIMITS.maxCqSize + 1),
  log_max_mrw_sz: 52,
  log_max_klm_list_size: log2(MAX_INDIRECT_ELEMENTS),
  max_indirection: MAX_INDIRECT_DEPTH,
  log_max_ra_req_qp: log2(LIMITS.maxReadAtomic),
  log_max_ra_res_qp: log2(LIMITS.maxReadAtomic),
  log_max_ra_req_dc: log2(DC_READS),
  log_max_ra_res_dc: log2(DC_READS),
  max_wqe_sz_sq: LARGEST_SEND_ENTRY,
  max_wqe_sz_sq_dc: LARGEST_SEND_ENTRY,
  max_wqe_sz_rq: LARGEST_RECEIVE_ENTRY,
  log_max_dci_stream_channels: LOG_MAX_STREAMS,
  log_max_dci_errored_streams: LOG_MAX_STREAMS,
  general_obj_types: 1n << BigInt(RESERVED_QPN),
  device_frequency_khz: TICKS_PER_MILLISECOND,
  device_frequency_mhz: TICKS_PER_MILLISECOND / 1000,
});

/** A value in memory has the host's byte order. */
const ATOMIC = encode(abi.ATOMIC_CAPABILITIES, {
  atomic_req_8B_endianness_mode: 1,
  supported_atomic_req_8B_endianness_mode_1: true,
  atomic_operations: COMPARE_AND_SWAP | FETCH_AND_ADD,
  atomic_size_qp: ATOMIC_BYTES,
  atomic_size_dc: ATOMIC_BYTES,
});

const ON_DEMAND = encode(abi.ODP_CAPABILITIES, {
  rc_odp_caps: PAGED_RELIABLY,
  xrc_odp_caps: PAGED_RELIABLY,
  dc_odp_caps: PAGED_RELIABLY,
  uc_odp_caps: 0b111001,
  ud_odp_caps: 0b110001,
});

const describeRoce = ({ nic: { port } }: Mlx5Context): Buffer =>
  encode(abi.ROCE_CAPABILITIES, {
    l3_type: 1 << (port.address.isIpv4 ? IPV4 : IPV6),
    roce_version: 1 << ROCE_V2,
    r_roce_dest_udp_port: ROCE_PORT,
    roce_address_table_size: port.gids.length,
  });

/** By the type in `op_mod`. The device has nothing of any other type, which zeros say. */
const PAGES: Record<number, ((context: Mlx5Context) => Buffer) | undefined> = {
  0: () => GENERAL,
  2: () => ON_DEMAND,
  3: () => ATOMIC,
  4: describeRoce,
  32: () => encode(abi.GENERAL_CAPABILITIES_2, { log_max_num_reserved_qpn: log2(MAX_RESERVED_QPNS) }),
};

export const CAPABILITY_COMMANDS: readonly FirmwareCommand[] = [
  // The lowest bit chooses between the current values and the largest, which are the same.
  general('QUERY_HCA_CAP', 0x100, abi.COMMAND, ({ context, input }) => PAGES[input.get('op_mod') >> 1]?.(context)),

  // Zeros say that the port is in no bond.
  general('QUERY_LAG', 0x842, abi.COMMAND, () => undefined),

  general('QUERY_NIC_VPORT_CONTEXT', 0x754, abi.COMMAND, ({ context }) => {
    const { address } = context.nic.port;
    const guid = guidOf(address);
    const guids = { system_image_guid: guid, port_guid: guid, node_guid: guid };
    return encode(abi.NIC_VPORT, { ...guids, roce_en: true, permanent_address: macOf(address) });
  }),

  general('QUERY_ROCE_ADDRESS', 0x760, abi.QUERY_ROCE_ADDRESS, ({ context, input }) => {
    const { address } = context.nic.port;
    const gids = context.nic.port.gidTable(context.run.addressIndexes);
    const gid = gids[input.within('roce_address_index', 0, gids.length - 1)];
    if (!gid) return undefined;
    const kind = { roce_l3_type: gid.isIpv4 ? IPV4 : IPV6, roce_version: ROCE_V2 };
    return encode(abi.ROCE_ADDRESS, { ...kind, source_l3_address: gid.bytes, source_mac: macOf(address) });
  }),
];
