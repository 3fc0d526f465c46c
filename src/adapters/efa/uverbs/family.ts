import type { CounterTables } from '../../../host/port-counters.js';
import type { Family } from '../../../host/uverbs/family.js';
import { createUserQp, type QpFactory } from '../../../host/uverbs/qp-commands.js';
import { Counter } from '../../../model/counters.js';
import { MAX_SHORT_KEYS } from '../../../nic/memory/regions.js';
import { MAX_PEERS } from '../address-handles.js';
import { EFA_LIMITS } from '../device.js';
import { INLINE_BYTES, RDMA_BUFFERS, SEND_BUFFERS, WIDE_INLINE_BYTES } from '../layout.js';
import { DESCRIBES_DEVICE_AND_HANDLES, DRIVER_QP_TYPE, EFA_CONTEXT } from './abi.js';
import { EFA_COMMANDS, EFA_METHODS } from './commands.js';
import { EfaContext } from './context.js';
import { EFA_FLUSHING } from './flushing.js';

/** Amazon's number, and the last part that Debian 12's perftest knows. On any other it cannot post a read. */
const PCI = { vendor: 0x1d0f, device: 0xefa1 };

const CONTEXT = EFA_CONTEXT.encode({
  cmds_supp_udata_mask: DESCRIBES_DEVICE_AND_HANDLES,
  sub_cqs_per_cq: 1,
  inline_buf_size: INLINE_BYTES,
  inline_buf_size_ex: WIDE_INLINE_BYTES,
  max_llq_size: EFA_LIMITS.sendRingBytes,
  min_sq_wr: EFA_LIMITS.leastSends,
});

const COUNTERS: CounterTables = {
  hw_counters: {
    tx_bytes: Counter.SentBytes,
    tx_pkts: Counter.SentPackets,
    rx_bytes: Counter.ReceivedBytes,
    rx_pkts: Counter.ReceivedPackets,
    rx_drops: (totals) => totals[Counter.OutOfBuffer] + totals[Counter.Foreign] + totals[Counter.BadQkey],
    send_bytes: Counter.SendBytes,
    send_wrs: Counter.SendRequests,
    recv_bytes: Counter.ReceiveBytes,
    recv_wrs: Counter.Receives,
    rdma_read_wrs: Counter.ReadRequests,
    rdma_read_bytes: Counter.ReadBytes,
    rdma_read_wr_err: Counter.ReadErrors,
    rdma_read_resp_bytes: Counter.ReadResponseBytes,
    rdma_write_wrs: Counter.WriteRequests,
    rdma_write_bytes: Counter.WriteBytes,
    rdma_write_wr_err: Counter.WriteErrors,
    rdma_write_recv_bytes: Counter.WriteReceivedBytes,
  },
};

const createSrdQp: QpFactory = (context, command, request) => createUserQp(context, command, request, { type: 'srd' });

/** Linux's driver leaves these at zero. */
const LACKING = [
  ...['max_qp_rd_atom', 'max_qp_init_rd_atom', 'max_res_rd_atom', 'atomic_cap', 'max_mw', 'local_ca_ack_delay'],
  ...['max_srq', 'max_srq_wr', 'max_srq_sge', 'max_mcast_grp', 'max_mcast_qp_attach', 'max_total_mcast_qp_attach'],
];

export const EFA: Family = {
  node: 'uverbs3',
  deviceName: 'efa_0',
  providerAbi: 1,
  driverId: 17,
  driver: 'efa',
  firmware: '0.0.0.0',
  pci: PCI,
  addressIndexes: [0],
  ownFabric: (mtu) => ({ max_msg_sz: mtu, lmc: 1 }),
  counters: COUNTERS,
  device: {
    ...Object.fromEntries(LACKING.map((name) => [name, 0])),
    vendor_id: PCI.vendor,
    vendor_part_id: PCI.device,
    hw_ver: PCI.device,
    max_qp: EFA_LIMITS.maxQp,
    max_qp_wr: EFA_LIMITS.maxSends,
    max_sge: SEND_BUFFERS,
    max_sge_rd: RDMA_BUFFERS,
    max_cqe: EFA_LIMITS.maxCqSize,
    max_mr: MAX_SHORT_KEYS,
    max_ah: MAX_PEERS,
  },
  capabilities: 0n,
  hasShortKeys: true,
  commands: EFA_COMMANDS,
  methods: EFA_METHODS,
  otherQps: { [DRIVER_QP_TYPE]: createSrdQp },
  flushing: EFA_FLUSHING,
  open(init, command) {
    command.providerResponse = CONTEXT;
    return new EfaContext(init);
  },
};
