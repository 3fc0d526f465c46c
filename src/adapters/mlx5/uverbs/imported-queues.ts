/**
 * In an imported context libibverbs makes queues by methods, since only those can name its own descriptor of events.
 * Each is carried out as the `write` command that it stands for. Attributes are numbered as in `ib_user_ioctl_cmds.h`.
 */
import * as abi from '../../../host/uverbs/abi.js';
import { Command, CommandCode } from '../../../host/uverbs/command.js';
import { EventFile } from '../../../host/uverbs/events.js';
import type { VerbsFile } from '../../../host/uverbs/file.js';
import { type Ioctl, type Method, ObjectId, PROVIDER_IN, PROVIDER_OUT } from '../../../host/uverbs/ioctl.js';
import { invalid } from '../../../model/errors.js';
import { type GivensOf, Struct, u32, type ValuesOf } from '../../../os/struct.js';
import { CREATE_WQ, CREATED_WQ } from './ethernet/abi.js';

/** The core's response stays here, for the method to hand out. */
class InnerCommand extends Command {
  response: Buffer = Buffer.alloc(0);

  constructor(ioctl: Ioctl, input: Buffer, response: Struct) {
    super(ioctl.call, input, { address: 0, length: response.size }, ioctl.input(PROVIDER_IN));
  }

  override respond<S extends Struct>(layout: S, values: GivensOf<S>): void {
    this.response = layout.encode(values);
  }
}

function carryOut<S extends Struct>(
  file: VerbsFile,
  ioctl: Ioctl,
  events: EventFile | undefined,
  [code, input, response]: [code: number, input: Buffer, response: S],
): ValuesOf<S> {
  const command = new InnerCommand(ioctl, input, response);
  file.context.withEventsTo(events, () => file.execute(code, command));
  if (command.providerResponse) ioctl.output(PROVIDER_OUT, command.providerResponse);
  return response.read(command.response) as ValuesOf<S>;
}

const eventsOf = (ioctl: Ioctl, id: number): EventFile | undefined =>
  ioctl.has(id) ? ioctl.call.fileOf(ioctl.number(id), EventFile) : undefined;

const optional = (ioctl: Ioctl, id: number): number | undefined => (ioctl.has(id) ? ioctl.number(id) : undefined);

function createCq(file: VerbsFile, ioctl: Ioctl): void {
  const [handle, size, tag, channel, vector, flags, madeSize, events] = [0, 1, 2, 3, 4, 5, 6, 7];
  const input = abi.CREATE_EXTENDED_CQ.encode({
    user_handle: ioctl.number(tag),
    cqe: ioctl.number(size),
    comp_vector: ioctl.number(vector),
    comp_channel: optional(ioctl, channel) ?? -1,
    flags: optional(ioctl, flags),
  });
  // A call can have one descriptor identified, and the channel comes first.
  const target = ioctl.has(channel) ? file.context.newestEventsOf(ioctl.call.client) : eventsOf(ioctl, events);
  const { base } = carryOut(file, ioctl, target, [
    CommandCode.Extended + CommandCode.CreateCq,
    input,
    abi.CREATED_EXTENDED_CQ,
  ]);
  ioctl.outputHandle(handle, base.cq_handle);
  ioctl.outputNumber(madeSize, base.cqe);
}

const CAPACITY = new Struct('ib_uverbs_qp_cap', {
  max_send_wr: u32,
  max_recv_wr: u32,
  max_send_sge: u32,
  max_recv_sge: u32,
  max_inline_data: u32,
});
const SIGNAL_ALL = 1 << 12;

function createQp(file: VerbsFile, ioctl: Ioctl): void {
  const [handle, xrcd, pd, srq, sendCq, receiveCq, table, tag, capacity, type, flags] = Array(11).keys();
  const [events, madeCapacity, qpn] = [12, 13, 14];
  if (ioctl.number(type) > 0xff) throw invalid('the type of the queue pair is unknown');
  const allFlags = optional(ioctl, flags) ?? 0;
  const input = abi.CREATE_EXTENDED_QP.encode({
    ...CAPACITY.read(Buffer.concat([ioctl.input(capacity)], CAPACITY.size)),
    user_handle: ioctl.number(tag),
    qp_type: ioctl.number(type),
    pd_handle: optional(ioctl, xrcd) ?? ioctl.number(pd),
    send_cq_handle: optional(ioctl, sendCq),
    recv_cq_handle: optional(ioctl, receiveCq),
    is_srq: Number(ioctl.has(srq)),
    srq_handle: optional(ioctl, srq),
    comp_mask: Number(ioctl.has(table)),
    rwq_ind_tbl_handle: optional(ioctl, table),
    sq_sig_all: Math.sign(allFlags & SIGNAL_ALL),
    create_flags: allFlags & ~SIGNAL_ALL,
  });
  const code = CommandCode.Extended + CommandCode.CreateQp;
  const { base } = carryOut(file, ioctl, eventsOf(ioctl, events), [code, input, abi.CREATED_EXTENDED_QP]);
  ioctl.outputHandle(handle, base.qp_handle);
  ioctl.output(madeCapacity, CAPACITY.encode(base));
  ioctl.outputNumber(qpn, base.qpn);
}

function createSrq(file: VerbsFile, ioctl: Ioctl): void {
  const [handle, pd, xrcd, cq, tag, size, maxSge, limit, tags, type, events, madeSize, madeSge, number] =
    Array(14).keys();
  const input = abi.CREATE_TYPED_SRQ.encode({
    user_handle: ioctl.number(tag),
    srq_type: ioctl.number(type),
    pd_handle: ioctl.number(pd),
    max_wr: ioctl.number(size),
    max_sge: ioctl.number(maxSge),
    srq_limit: ioctl.number(limit),
    max_num_tags: optional(ioctl, tags),
    xrcd_handle: optional(ioctl, xrcd),
    cq_handle: optional(ioctl, cq),
  });
  const made = carryOut(file, ioctl, eventsOf(ioctl, events), [CommandCode.CreateTypedSrq, input, abi.CREATED_SRQ]);
  ioctl.outputHandle(handle, made.srq_handle);
  ioctl.outputNumber(madeSize, made.max_wr);
  ioctl.outputNumber(madeSge, made.max_sge);
  ioctl.outputNumber(number, made.srqn);
}

function createWq(file: VerbsFile, ioctl: Ioctl): void {
  const [handle, pd, cq, tag, type, events, size, maxSge, flags, madeSize, madeSge, number] = Array(12).keys();
  const input = CREATE_WQ.encode({
    user_handle: ioctl.number(tag),
    wq_type: ioctl.number(type),
    create_flags: optional(ioctl, flags),
    pd_handle: ioctl.number(pd),
    cq_handle: ioctl.number(cq),
    max_wr: ioctl.number(size),
    max_sge: ioctl.number(maxSge),
  });
  const made = carryOut(file, ioctl, eventsOf(ioctl, events), [
    CommandCode.Extended + CommandCode.CreateWq,
    input,
    CREATED_WQ,
  ]);
  ioctl.outputHandle(handle, made.wq_handle);
  ioctl.outputNumber(madeSize, made.max_wr);
  ioctl.outputNumber(madeSge, made.max_sge);
  ioctl.outputNumber(number, made.wqn);
}

export const IMPORTED_QUEUE_METHODS: readonly Method<VerbsFile>[] = [
  { object: ObjectId.Cq, method: 0, attributes: 8, run: createCq },
  { object: ObjectId.Qp, method: 0, attributes: [...Array(11).keys(), 12, 13, 14], run: createQp },
  { object: ObjectId.Srq, method: 0, attributes: 14, run: createSrq },
  { object: ObjectId.Wq, method: 0, attributes: 12, run: createWq },
];
