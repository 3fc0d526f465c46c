/** The receiver's objects on the machine's libibverbs. */

import { PORT_NUMBER } from '../../../model/attributes.js';
import { Access } from '../../../model/codes.js';
import { VerbsError } from '../../../model/errors.js';
import type { Buffers, PacketQueue } from '../../../model/packet-frame.js';
import { FLOW_KINDS, type FlowRequest } from '../../../nic/ethernet/flow.js';
import { TOEPLITZ } from '../../../nic/ethernet/rss.js';
import { type Arena, addressOf } from '../../../os/memory.js';
import { ReceiveChain } from '../../../providers/system/chain.js';
import type { SystemPd } from '../../../providers/system/domain.js';
import {
  bindTable,
  type Calls,
  created,
  type Pointer,
  structAt,
  succeeded,
} from '../../../providers/system/foreign.js';
import { openSystem, type SystemProvider } from '../../../providers/system/provider.js';
import { ReceiveDriver } from '../receive-driver.js';
import {
  ETHERNET_SPEC,
  FLOW,
  RAW_EXTENSION,
  RSS_QP_REQUEST,
  TABLE_REQUEST,
  WQ,
  WQ_ATTRIBUTES,
  WQ_REQUEST,
} from './abi.js';
import { type Backend, type Defer, HASH_FIELDS, HASH_KEY, ignore } from './backend.js';
import { checkDirect, createDirectCq, receiveRingsOf } from './libmlx5.js';
import type { Settings } from './options.js';
import { VerbsQueue } from './verbs-queue.js';

const OPERATIONS = {
  create_wq: ['pointer', 'pointer', 'pointer'],
  modify_wq: ['int', 'pointer', 'pointer'],
  destroy_wq: ['int', 'pointer'],
  create_rwq_ind_table: ['pointer', 'pointer', 'pointer'],
  destroy_rwq_ind_table: ['int', 'pointer'],
  ibv_create_flow: ['pointer', 'pointer', 'pointer'],
  ibv_destroy_flow: ['int', 'pointer'],
} as const;

const WQ_OPERATIONS = { post_recv: ['int', 'pointer', 'pointer', 'pointer'] } as const;

const TO_READY = { attr_mask: 1, wq_state: 1 };
const RAW_PACKET = 8;
const WITH_DOMAIN_TABLE_AND_HASH = 0x31;
const ETHERNET = 0x20;
const DONT_TRAP = 2;

const HINTS = {
  EOPNOTSUPP: 'the device has no raw Ethernet; `verbwire run --adapter mlx5` gives one that has',
  EPERM: 'raw Ethernet needs CAP_NET_RAW',
};

/** The receiver's flows have only Ethernet specifications. */
function encodeFlow({ kind, specs = [], dontTrap }: FlowRequest): Buffer {
  const { size } = ETHERNET_SPEC;
  const header = { type: FLOW_KINDS.indexOf(kind), size: FLOW.size + specs.length * size, port: PORT_NUMBER };
  return Buffer.concat([
    FLOW.encode({ ...header, num_of_specs: specs.length, flags: dontTrap ? DONT_TRAP : 0 }),
    ...specs.map(({ value, mask }) => ETHERNET_SPEC.encode({ type: ETHERNET, size, val: value, mask })),
  ]);
}

/** Whether to compress; nothing for the mode `ibv`. */
function chooseDirect({ context }: SystemProvider, { mode, compress }: Settings): boolean | undefined {
  if (mode === 'ibv') return undefined;
  try {
    const { canCompress } = checkDirect(context);
    if (compress && !canCompress) throw new VerbsError('EOPNOTSUPP', `${context.name} cannot compress completions`);
    return compress ?? canCompress;
  } catch (error) {
    if (mode === 'dv' || compress) throw error;
    return undefined;
  }
}

class SystemBackend implements Backend {
  readonly mode: 'ibv' | 'dv';
  readonly hasEnded = false;
  private readonly device: SystemProvider;
  private readonly context: Pointer;
  private readonly operations: Calls<typeof OPERATIONS>;
  private readonly pd: SystemPd;
  private readonly compress: boolean | undefined;
  private readonly wqs: Pointer[] = [];

  constructor(
    settings: Settings,
    private readonly defer: Defer,
  ) {
    this.device = openSystem(settings);
    defer(() => this.device.destroy());
    this.context = this.device.context.pointer;
    this.operations = bindTable(structAt(RAW_EXTENSION, this.context - BigInt(RAW_EXTENSION.size)), OPERATIONS);
    this.compress = chooseDirect(this.device, settings);
    this.mode = this.compress === undefined ? 'ibv' : 'dv';
    this.pd = this.device.createPd();
    defer(() => this.pd.destroy());
  }

  register({ bytes, address }: Arena): number {
    const region = this.pd.register(bytes, BigInt(address), Access.LocalWrite);
    this.defer(() => region.destroy());
    return region.lkey;
  }

  createQueue(buffers: Buffers): PacketQueue {
    if (this.compress === undefined) return this.createVerbsQueue(buffers);
    const cq = createDirectCq(this.context, 2 * buffers.count - 1, this.compress);
    this.defer(() => succeeded('ibv_destroy_cq', this.device.context.verbs.ibv_destroy_cq(cq)));
    return new ReceiveDriver(receiveRingsOf(this.createWq(cq, buffers.count), cq), buffers);
  }

  listen(flows: readonly FlowRequest[]): void {
    const { operations, context, defer } = this;
    const wqs = BigUint64Array.from(this.wqs);
    const tableRequest = TABLE_REQUEST.encode({ log_ind_tbl_size: Math.log2(wqs.length), ind_tbl: addressOf(wqs) });
    const table = created('ibv_create_rwq_ind_table', operations.create_rwq_ind_table(context, tableRequest), HINTS);
    defer(() => succeeded('ibv_destroy_rwq_ind_table', operations.destroy_rwq_ind_table(table)));

    const request = RSS_QP_REQUEST.encode({
      qp_type: RAW_PACKET,
      comp_mask: WITH_DOMAIN_TABLE_AND_HASH,
      pd: this.pd.pointer,
      rwq_ind_tbl: table,
      rx_hash_conf: {
        rx_hash_function: TOEPLITZ,
        rx_hash_key_len: HASH_KEY.length,
        rx_hash_key: addressOf(HASH_KEY),
        rx_hash_fields_mask: HASH_FIELDS,
      },
    });
    const qp = created('ibv_create_qp_ex', this.device.context.operations.create_qp_ex(context, request), HINTS);
    defer(() => succeeded('ibv_destroy_qp', this.device.context.verbs.ibv_destroy_qp(qp)));

    for (const wanted of flows) {
      const flow = created('ibv_create_flow', operations.ibv_create_flow(qp, encodeFlow(wanted)), HINTS);
      defer(() => succeeded('ibv_destroy_flow', operations.ibv_destroy_flow(flow)));
    }
  }

  advance(): void {}

  private createVerbsQueue(buffers: Buffers): PacketQueue {
    const cq = this.device.createCq(buffers.count, ignore, ignore);
    this.defer(() => cq.destroy());
    const queue = this.createWq(cq.pointer, buffers.count);
    const post = bindTable(structAt(WQ, queue), WQ_OPERATIONS).post_recv;
    // The receiver never posts more than the queue holds, so the chain need not count.
    const chain = new ReceiveChain({ verb: 'ibv_post_wq_recv', post, queue, maxSge: 1 }, buffers.count);
    const ringReceive = (): void => {
      chain.post();
      chain.outstanding = 0;
    };
    return new VerbsQueue(cq, { pushReceive: (work) => chain.push(work), ringReceive }, buffers);
  }

  private createWq(cq: Pointer, size: number): Pointer {
    const { operations } = this;
    const request = WQ_REQUEST.encode({ max_wr: size, max_sge: 1, pd: this.pd.pointer, cq });
    const wq = created('ibv_create_wq', operations.create_wq(this.context, request), HINTS);
    this.defer(() => succeeded('ibv_destroy_wq', operations.destroy_wq(wq)));
    succeeded('ibv_modify_wq', operations.modify_wq(wq, WQ_ATTRIBUTES.encode(TO_READY)));
    this.wqs.push(wq);
    return wq;
  }
}

export const openBackend = (settings: Settings, defer: Defer): Backend => new SystemBackend(settings, defer);
