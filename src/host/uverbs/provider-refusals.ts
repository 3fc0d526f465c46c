/** A provider refuses many posts with no command. Under `--explain` the shim reports those, and this finds their cause. */

import { constants } from 'node:os';
import { SendFlag } from '../../model/codes.js';
import { ATOMIC_BYTES, isAllowedOn, isAtomic } from '../../model/operations.js';
import { nameOfErrno } from '../../os/errno.js';
import { bytes, pointer, Struct, u32, u64, type ValuesOf } from '../../os/struct.js';
import { MISALIGNED } from '../../transport/causes.js';
import { ContextAt, PLACE_SHIFT, START_REQUESTS_AT } from '../hooks.js';
import type { ProcessMemory } from '../process-memory.js';
import { REPORT, REPORT_COMMAND } from '../shim-protocol.js';
import { SCATTER_ELEMENT } from './abi.js';
import type { Handlers } from './command.js';
import type { Context, DeviceQp } from './context.js';

const { EINVAL, ENOMEM } = constants.errno;

/** The beginnings of libibverbs' structures. */
const QP = new Struct('', { _before: bytes(48), handle: u32 });
const SRQ = new Struct('', { _before: bytes(24), handle: u32 });
const request = { wr_id: u64, next: pointer, sg_list: pointer, num_sge: u32 };
const RECEIVE = new Struct('', request);
const SEND = new Struct('', { ...request, opcode: u32, send_flags: u32, imm_data: u32, remote_addr: u64 });
const POINTER = new Struct('', { address: pointer });

const read = <S extends Struct>(memory: ProcessMemory, layout: S, address: number): ValuesOf<S> =>
  layout.read(memory.read(address, layout.size)) as ValuesOf<S>;

/** Some providers negate it. */
const errnoOf = ({ result }: ValuesOf<typeof REPORT>): number => Math.abs(result | 0);

const NOT_TAKEN = 'the provider does not take such a request';

const tooMany = (count: number, most: number): string | undefined =>
  count > most ? `it has ${count} scatter elements, and the queue takes ${most}` : undefined;

/** libmana gives `EINVAL` for a full queue. */
const orFull = (result: number, most: number, advice: string): string =>
  result === ENOMEM || result === EINVAL
    ? `${result === ENOMEM ? '' : `${NOT_TAKEN}, or `}the queue of ${most} requests is full; ${advice}`
    : NOT_TAKEN;

const FREES_SENDS = 'poll completions first, and signal some of the sends';
const FREES_RECEIVES = 'wait until messages have used some';

function faultOfSend(memory: ProcessMemory, { qp, capacity }: DeviceQp, address: number): string | undefined {
  const { sg_list, num_sge, opcode, send_flags, remote_addr } = read(memory, SEND, address);
  if (num_sge > capacity.maxSendSge) return tooMany(num_sge, capacity.maxSendSge);
  let length = 0;
  for (let index = 0; index < num_sge; index++)
    length += read(memory, SCATTER_ELEMENT, sg_list + index * SCATTER_ELEMENT.size).length;
  if (send_flags & SendFlag.Inline && length > capacity.maxInline)
    return `it has ${length} bytes of inline data, and the queue takes ${capacity.maxInline}`;
  if (!isAllowedOn(qp.requestsOf, opcode)) return `a queue pair of type ${qp.type} has no opcode ${opcode}`;
  if (isAtomic(opcode) && (length < ATOMIC_BYTES || remote_addr % BigInt(ATOMIC_BYTES))) return MISALIGNED;
  return undefined;
}

function describe(
  context: Context,
  memory: ProcessMemory,
  report: ValuesOf<typeof REPORT>,
): [call: string, cause: string] {
  const { object, second, third } = report;
  const result = errnoOf(report);
  const place = report.effects >>> PLACE_SHIFT;
  const refused = (): number => (third && read(memory, POINTER, third).address) || second;
  const elements = (most: number): string | undefined => tooMany(read(memory, RECEIVE, refused()).num_sge, most);
  if (place === ContextAt.ArmCq) return ['ibv_req_notify_cq', 'the provider cannot arm a queue in that way'];
  if (place === ContextAt.PostSharedReceive) {
    const { device } = context.srqs.get(read(memory, SRQ, object).handle);
    return ['ibv_post_srq_recv', elements(device.maxSge) ?? orFull(result, context.sizeOf(device), FREES_RECEIVES)];
  }

  const { device, qp } = context.qps.get(read(memory, QP, object).handle);
  const { maxSend, maxReceive, maxReceiveSge, maxSendSge, maxInline } = device.capacity;
  const { state } = qp.attributes;
  const inState = (isWrong: boolean): string | undefined =>
    isWrong && result === EINVAL ? `the queue pair is in ${state.toUpperCase()}` : undefined;
  if (place === ContextAt.PostReceive) {
    const cause = device.receives
      ? (elements(maxReceiveSge) ?? inState(state === 'reset' || state === 'error'))
      : 'the queue pair has no receive queue of its own';
    return [`${qp.name}: ibv_post_recv`, cause ?? orFull(result, maxReceive, FREES_RECEIVES)];
  }
  const unready = inState(state !== 'rts');
  if (place === START_REQUESTS_AT) {
    const limits = `the queue takes ${maxSend} requests, each of ${maxSendSge} scatter elements or ${maxInline} bytes inline`;
    return [`${qp.name}: ibv_wr_complete`, unready ?? `a request is malformed, or does not fit: ${limits}`];
  }
  const isBind = place === ContextAt.BindWindow;
  const fault = isBind ? undefined : faultOfSend(memory, device, refused());
  const call = isBind ? 'ibv_bind_mw' : 'ibv_post_send';
  return [`${qp.name}: ${call}`, fault ?? unready ?? orFull(result, maxSend, FREES_SENDS)];
}

export const REPORT_COMMANDS: Handlers = {
  [REPORT_COMMAND](context, command) {
    const report = command.read(REPORT);
    const [call, cause] = describe(context, command.call.client.memory, report);
    const errno = errnoOf(report);
    context.run.explain(`${call} is refused with ${nameOfErrno(errno) ?? `errno ${errno}`}: ${cause}`);
  },
};
