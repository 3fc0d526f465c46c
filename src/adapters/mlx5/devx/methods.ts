/** DEVX: the methods by which a program gives commands to the firmware. Their numbers are those of `mlx5_user_ioctl_cmds.h`. */
import { completionVectors } from '../../../host/uverbs/device-commands.js';
import type { Ioctl, Method } from '../../../host/uverbs/ioctl.js';
import { checkRange, invalid, VerbsError } from '../../../model/errors.js';
import type { Mlx5Context } from '../uverbs/context.js';
import { ANSWER } from './abi.js';
import { execute, FailedCommand, type Order } from './dispatch.js';
import { EVENT_METHODS, RecordFile } from './events.js';
import { sizeOf } from './mailbox.js';
import { EQ_NUMBER } from './queues.js';
import { UMEM_METHODS } from './umem.js';

const [DEVX, OBJECT, ANSWER_FILE] = [0x1000, 0x1001, 0x1004];
const [HANDLE, INPUT, OUTPUT] = [0x1000, 0x1001, 0x1002];
const [GENERAL_INPUT, GENERAL_OUTPUT] = [0x1000, 0x1001];
const [FILE, REQUEST_ID, ANSWER_BYTES] = [0x1002, 0x1003, 0x1004];
const [VECTOR, EQN] = [0x1000, 0x1001];

/** With its id, an answer must fit one record of a pipe. */
const LONGEST_QUEUED_ANSWER = 4088;
const MAX_QUEUED_ANSWERS = 1024;

/** The answers to asynchronous queries. */
class AnswerFile extends RecordFile {}

function carryOut(context: Mlx5Context, ioctl: Ioctl, order: Order, output: number): void {
  if (ioctl.outputBuffer(output).length < sizeOf(ANSWER))
    throw invalid(`the answer to a firmware command needs at least ${sizeOf(ANSWER)} bytes`);
  // An answer that cannot be written must fail the call before it has made anything.
  ioctl.output(output, Buffer.alloc(0));
  try {
    const { answer, handle } = execute(context, ioctl.call, order);
    ioctl.output(output, answer);
    if (handle !== undefined) ioctl.outputHandle(HANDLE, handle);
  } catch (error) {
    if (error instanceof FailedCommand) ioctl.output(output, error.answer);
    throw error;
  }
}

const ofObject = (number: number, method: Order['method']): Method<Mlx5Context> => ({
  object: OBJECT,
  method: number,
  attributes: [HANDLE, INPUT, OUTPUT],
  run: (context, ioctl) =>
    carryOut(context, ioctl, { method, data: ioctl.input(INPUT), handle: ioctl.number(HANDLE) }, OUTPUT),
});

/** The answer is ready at once. A refusal is an answer too. */
function queryLater(context: Mlx5Context, ioctl: Ioctl): void {
  const file = ioctl.call.fileOf(ioctl.number(FILE), AnswerFile);
  const length = checkRange(
    'the length of the answer',
    ioctl.number(ANSWER_BYTES),
    sizeOf(ANSWER),
    LONGEST_QUEUED_ANSWER,
  );
  if (file.backlog >= MAX_QUEUED_ANSWERS) throw new VerbsError('ENOMEM', 'too many answers have not been read');
  const order: Order = { method: 'query', data: ioctl.input(INPUT), handle: ioctl.number(HANDLE) };
  const send = (answer: Buffer): void =>
    file.send(Buffer.concat([ioctl.input(REQUEST_ID)], 8), Buffer.concat([answer], length));
  try {
    send(execute(context, ioctl.call, order).answer);
  } catch (error) {
    if (!(error instanceof FailedCommand)) throw error;
    context.run.explain(error.message);
    send(error.answer);
  }
}

export const DEVX_METHODS: readonly Method<Mlx5Context>[] = [
  {
    object: DEVX,
    method: 0x1000,
    attributes: [GENERAL_INPUT, GENERAL_OUTPUT],
    run: (context, ioctl) =>
      carryOut(context, ioctl, { method: 'general', data: ioctl.input(GENERAL_INPUT) }, GENERAL_OUTPUT),
  },
  {
    object: DEVX,
    method: 0x1002,
    attributes: [VECTOR, EQN],
    run(_context, ioctl) {
      checkRange('the vector', ioctl.number(VECTOR), 0, completionVectors() - 1);
      ioctl.outputNumber(EQN, EQ_NUMBER);
    },
  },
  ofObject(0x1000, 'create'),
  {
    object: OBJECT,
    method: 0x1001,
    isDestroy: true,
    attributes: [HANDLE],
    run: ({ devx }, ioctl) => devx.objects.destroy(ioctl.number(HANDLE)),
  },
  ofObject(0x1002, 'modify'),
  ofObject(0x1003, 'query'),
  { object: OBJECT, method: 0x1004, attributes: [HANDLE, INPUT, FILE, REQUEST_ID, ANSWER_BYTES], run: queryLater },
  {
    object: ANSWER_FILE,
    method: 0x1000,
    attributes: [HANDLE],
    run: (_context, ioctl) => ioctl.call.install(ioctl.descriptorAddress(HANDLE), (pipe) => new AnswerFile(pipe)),
  },
  ...UMEM_METHODS,
  ...EVENT_METHODS,
];
