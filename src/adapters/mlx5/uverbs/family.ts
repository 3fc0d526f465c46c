import { ARM_CQ, RESIZE_CQ, RESIZED_CQ } from '../../../host/uverbs/abi.js';
import { CommandCode, type Handlers, unsupported } from '../../../host/uverbs/command.js';
import { COMMON_CAPABILITIES, onDemandPaging, PAGED_RELIABLY } from '../../../host/uverbs/device-commands.js';
import type { Family } from '../../../host/uverbs/family.js';
import { createUserQp, type QpFactory } from '../../../host/uverbs/qp-commands.js';
import { withXrc } from '../../../host/uverbs/xrc-commands.js';
import { invalid } from '../../../model/errors.js';
import { TICKS_PER_MILLISECOND } from '../completion-entries.js';
import { ADDRESS_INDEXES } from '../destinations.js';
import { MAX_QUEUE_SIZE, MAX_SRQ_SGE } from '../device.js';
import { DEVX_METHODS } from '../devx/methods.js';
import { MLX5_RESIZE_CQ, QpFlag } from './abi.js';
import { Mlx5Context, readQpRequest } from './context.js';
import { MLX5_COUNTERS } from './counters.js';
import { DEVICE_MEMORY_BYTES, DEVICE_MEMORY_METHODS } from './device-memory.js';
import { ETHERNET_CAPABILITIES, ETHERNET_DEVICE } from './ethernet/capabilities.js';
import { ETHERNET_COMMANDS, ETHERNET_QPS } from './ethernet/commands.js';
import { MATCHER_METHODS } from './ethernet/matchers.js';
import { listCq, MLX5_FLUSHING } from './flushing.js';
import { IMPORTED_QUEUE_METHODS } from './imported-queues.js';
import { IMPORT_METHODS } from './importing.js';
import { checkPlace } from './places.js';
import { withTagMatching } from './tag-matching.js';
import { UAR_METHODS } from './uars.js';

/** The provider's part says which end of DC it is. */
const DRIVER_QP_TYPE = 0xff;

const createDcQp: QpFactory<Mlx5Context> = (context, command, request) => {
  const { flags } = readQpRequest(command);
  if (!(flags & (QpFlag.DcInitiator | QpFlag.DcTarget))) throw unsupported('queue pairs of its own but DC');
  if (!(flags & QpFlag.DcTarget)) return createUserQp(context, command, request, { type: 'dc_initiator' });
  if (!request.is_srq) throw invalid('a DC target needs a shared receive queue');
  const receivingOnly = { ...request, send_cq_handle: request.recv_cq_handle };
  return createUserQp(context, command, receivingOnly, { type: 'dc_target' });
};

const COMMANDS: Handlers<Mlx5Context> = {
  /** The program is about to overwrite its arm record, which may hold an arm that no poll has seen. */
  [CommandCode.ArmCq]({ cqs }, command) {
    cqs.get(command.read(ARM_CQ).cq_handle).device.ring.publish();
  },

  [CommandCode.ResizeCq]({ cqs, directory }, command) {
    const { cq_handle, cqe } = command.read(RESIZE_CQ, RESIZED_CQ);
    const { buf_addr, cqe_size } = command.readProviderPart(MLX5_RESIZE_CQ);
    const { device } = cqs.get(cq_handle);
    if (cqe_size !== device.ring.place.entryBytes) throw unsupported('way to change the size of its completions');
    const { address, count } = checkPlace(command, { ...device.ring.place, address: buf_addr, count: cqe + 1 });
    device.resize(address, count);
    listCq(directory, device);
    command.respond(RESIZED_CQ, { cqe });
  },
};

/** A ConnectX-5. */
export const MLX5: Family = withTagMatching(
  withXrc({
    node: 'uverbs1',
    deviceName: 'mlx5_0',
    providerAbi: 1,
    firmware: '16.35.4030',
    addressIndexes: ADDRESS_INDEXES,
    driver: 'mlx5_core',
    driverId: 1,
    pci: {
      vendor: 0x15b3,
      device: 0x1017,
      subsystem: { vendor: 0x15b3, device: 0x0006 },
      link: { generation: 3, lanes: 16 },
    },
    sysfs: { hca_type: 'MT4119', hw_rev: '0', board_id: 'verbwire' },
    counters: MLX5_COUNTERS,
    device: {
      vendor_id: 0x02c9,
      vendor_part_id: 0x1017,
      max_qp_wr: MAX_QUEUE_SIZE,
      max_srq_sge: MAX_SRQ_SGE,
      max_mr_size: 2n ** 64n - 1n,
      page_size_cap: 2n ** 64n - 4096n,
      local_ca_ack_delay: 16,
    },
    extendedDevice: {
      ...ETHERNET_DEVICE,
      odp_caps: onDemandPaging(),
      xrc_odp_caps: PAGED_RELIABLY,
      timestamp_mask: 2n ** 63n - 1n,
      // In kHz.
      hca_core_clock: TICKS_PER_MILLISECOND,
      max_dm_size: DEVICE_MEMORY_BYTES,
    },
    capabilities: COMMON_CAPABILITIES | ETHERNET_CAPABILITIES,
    commands: { ...COMMANDS, ...ETHERNET_COMMANDS },
    otherQps: { ...ETHERNET_QPS, [DRIVER_QP_TYPE]: createDcQp },
    methods: [...DEVICE_MEMORY_METHODS, ...UAR_METHODS, ...IMPORT_METHODS, ...MATCHER_METHODS, ...DEVX_METHODS],
    methodsOnceImported: IMPORTED_QUEUE_METHODS,
    flushing: MLX5_FLUSHING,
    open: Mlx5Context.open,
  }),
);
