/** Finds the firmware command that a method of DEVX carries, and turns its refusal into a status and a syndrome. */
import type { Call } from '../../../host/call.js';
import { type ErrorCode, invalid, VerbsError } from '../../../model/errors.js';
import { hex } from '../../../model/text.js';
import type { Mlx5Context } from '../uverbs/context.js';
import { ANSWER, COMMAND, GENERAL_OBJECT } from './abi.js';
import { CAPABILITY_COMMANDS } from './capabilities.js';
import { CREATE_GENERAL_OBJECT, type FirmwareCommand, type ObjectKind } from './command.js';
import { KEY_COMMANDS } from './keys.js';
import { encode, FirmwareRefusal, FirmwareStatus, Mailbox, NO_FIELD, sizeOf } from './mailbox.js';
import { type FirmwareObject, isFirmwareHandle } from './objects.js';
import { QP_COMMANDS } from './queue-pairs.js';
import { QUEUE_COMMANDS } from './queues.js';
import { RESERVE_QPN } from './reserved-qpns.js';
import { TRANSITION_COMMANDS } from './transitions.js';

export const FIRMWARE_COMMANDS: readonly FirmwareCommand[] = [
  ...CAPABILITY_COMMANDS,
  ...KEY_COMMANDS,
  ...QUEUE_COMMANDS,
  ...QP_COMMANDS,
  ...TRANSITION_COMMANDS,
  RESERVE_QPN,
];

/** The NIC's refusals that are the firmware's on a card. Linux reports those as EREMOTEIO. */
const FIRMWARE_STATUSES: Partial<Record<ErrorCode, FirmwareStatus>> = {
  EINVAL: FirmwareStatus.BadParameter,
  ENODATA: FirmwareStatus.BadParameter,
  ENETUNREACH: FirmwareStatus.BadParameter,
  ENOENT: FirmwareStatus.BadResource,
  EBUSY: FirmwareStatus.ResourceBusy,
};

/** These keep their errno, by which programs know to do without, and which a fault rule may have chosen. */
const OTHER_STATUSES: Partial<Record<ErrorCode, FirmwareStatus>> = {
  EOPNOTSUPP: FirmwareStatus.BadOperation,
  ENOMEM: FirmwareStatus.LimitExceeded,
};

/** A command that was refused. It has an answer nonetheless. */
export class FailedCommand extends Error {
  readonly code: string;
  readonly answer: Buffer;

  constructor(name: string, opcode: number, cause: FirmwareRefusal | VerbsError) {
    const isOwn = cause instanceof FirmwareRefusal;
    const status = isOwn
      ? cause.status
      : (FIRMWARE_STATUSES[cause.code] ?? OTHER_STATUSES[cause.code] ?? FirmwareStatus.InternalError);
    const syndrome = ((opcode << 16) | (isOwn ? cause.offset : NO_FIELD)) >>> 0;
    super(`${name} fails with status ${hex(status)} and syndrome ${hex(syndrome)}: ${cause.message}`);
    if (isOwn) this.code = status === FirmwareStatus.BadOperation ? 'EOPNOTSUPP' : 'EREMOTEIO';
    else this.code = cause.code in FIRMWARE_STATUSES ? 'EREMOTEIO' : cause.code;
    this.answer = encode(ANSWER, { status, syndrome });
  }
}

export interface Order {
  readonly method: FirmwareCommand['method'];
  readonly data: Buffer;
  /** Of the object to modify or query. */
  readonly handle?: number;
}

function findCommand({ method, data }: Order): FirmwareCommand {
  if (data.length < sizeOf(ANSWER)) throw invalid(`a firmware command has at least ${sizeOf(ANSWER)} bytes`);
  const header = new Mailbox({ ...COMMAND, ...GENERAL_OBJECT }, data);
  const opcode = header.get('opcode');
  const type = opcode === CREATE_GENERAL_OBJECT ? header.get('obj_type') : undefined;
  const command = FIRMWARE_COMMANDS.find(
    (known) => known.opcode === opcode && (known.method !== 'create' || known.objectType === type),
  );
  if (command?.method === method) return command;
  if (command) throw invalid(`${command.name} is a ${command.method} command, and came as a ${method} command`);
  const refusal =
    type === undefined ? header.unsupported('opcode', 'such command') : header.unsupported('obj_type', 'such objects');
  throw new FailedCommand('a firmware command', opcode, refusal);
}

function findObject({ devx }: Mlx5Context, kind: ObjectKind, handle: number): FirmwareObject | undefined {
  if (!isFirmwareHandle(handle)) return undefined;
  const object = devx.objects.get(handle);
  if (object.kind === kind && !object.resource.isDestroyed) return object;
  throw new FirmwareRefusal(FirmwareStatus.BadResource, `the handle is not that of a ${kind}`);
}

/** Returns the answer, and the handle of the object that it has made. */
export function execute(context: Mlx5Context, call: Call, order: Order): { answer: Buffer; handle?: number } {
  const command = findCommand(order);
  const { handle = 0 } = order;
  try {
    const request = { context, call, input: new Mailbox(command.input, order.data) };
    if (command.method === 'general') return { answer: command.run(request) ?? Buffer.alloc(0) };
    if (command.method === 'create') {
      const object = command.run(request);
      const { answer = encode(ANSWER, { number: object.number }) } = object.parts;
      return { answer, handle: context.devx.objects.add(object) };
    }
    const object = findObject(context, command.kind, handle);
    const answer = command.run({ ...request, object, handle: object?.handle ?? handle });
    return { answer: answer instanceof Buffer ? answer : Buffer.alloc(0) };
  } catch (error) {
    const isRefusal = error instanceof FirmwareRefusal || error instanceof VerbsError;
    throw isRefusal ? new FailedCommand(command.name, command.opcode, error) : error;
  }
}
