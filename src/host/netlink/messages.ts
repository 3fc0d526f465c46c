/** Netlink's rules for requests, dumps and acknowledgements. */
import { constants } from 'node:os';
import { type ErrorCode, invalid, VerbsError } from '../../model/errors.js';
import { hex } from '../../model/text.js';
import { ALIGNMENT } from '../../os/netlink-attributes.js';
import { alignUp } from '../../os/struct.js';
import { describeRefusal } from '../call.js';
import { unsupported } from '../uverbs/command.js';
import { Flag, HEADER, Type } from './abi.js';
import { DEVICE_COMMANDS } from './device-commands.js';
import { type Caller, type Handler, Request } from './request.js';
import { RESOURCE_COMMANDS } from './resource-commands.js';
import { STATISTIC_COMMANDS } from './statistic-commands.js';

/** The messages to send. It yields nothing after each short step. */
export type Replies = Generator<Buffer | undefined, void>;

/** A refusal repeats its request, unless it would then not fit into a page. */
const LONGEST_REPEATED = 4000;

function refuseChange(what: string): Handler {
  const get = (): never => {
    throw unsupported(`way to ${what}`);
  };
  return { isForAdministrators: true, get };
}

function refuseRaw(): never {
  throw invalid("the device has no firmware's raw form of its objects");
}

const RAW: Handler = { isForAdministrators: true, get: refuseRaw, dump: refuseRaw };

const COMMANDS: Record<number, Handler | undefined> = {
  ...DEVICE_COMMANDS,
  ...RESOURCE_COMMANDS,
  ...STATISTIC_COMMANDS,
  [Type.SetDevice]: refuseChange('change its name, namespace or moderation'),
  [Type.AddLink]: refuseChange('add a link; each `--address` or `--netdev` of the run gives one'),
  [Type.DeleteLink]: refuseChange('delete a link'),
  [Type.SetSystem]: refuseChange("change the system's modes"),
  [Type.SetStatistic]: refuseChange('bind or choose counters'),
  [Type.DeleteStatistic]: refuseChange('unbind counters'),
  [Type.AddDevice]: refuseChange('add a sub-device'),
  [Type.DeleteDevice]: refuseChange('delete a sub-device'),
  [Type.GetRawQp]: RAW,
  [Type.GetRawCq]: RAW,
  [Type.GetRawRegion]: RAW,
  [Type.GetRawSrq]: RAW,
};

function handlerFor(type: number, isDump: boolean, caller: Caller): NonNullable<Handler['get']> {
  const handler = COMMANDS[type];
  if (handler?.isForAdministrators && !caller.isAdministrator())
    throw new VerbsError('EPERM' as ErrorCode, `netlink command ${hex(type)} needs CAP_NET_ADMIN`);
  const answer = isDump ? handler?.dump : handler?.get;
  if (!answer) throw invalid(`RDMA netlink has no ${isDump ? 'dump' : 'command'} ${hex(type)}`);
  return answer;
}

function* answerMessage(message: Buffer, port: number, caller: Caller): Replies {
  const { nlmsg_type: type, nlmsg_flags: flags, nlmsg_seq } = HEADER.read(message);
  const reply = (nlmsg_type: number, nlmsg_flags: number, parts: readonly Buffer[]): Buffer => {
    const nlmsg_len = parts.reduce((sum, { length }) => sum + length, HEADER.size);
    const header = HEADER.encode({ nlmsg_len, nlmsg_type, nlmsg_flags, nlmsg_seq, nlmsg_pid: port });
    return Buffer.concat([header, ...parts], alignUp(nlmsg_len, ALIGNMENT));
  };
  const status = Buffer.alloc(4);
  let isDumping = false;
  try {
    if (flags & Flag.Request && type >= Type.FirstCommand) {
      const isDump = (flags & Flag.Dump) !== 0;
      const answer = handlerFor(type, isDump, caller);
      isDumping = isDump;
      // Linux gives one port the type of a device.
      const replyType = type === Type.GetPort && !isDump ? Type.GetDevice : type;
      for (const parts of answer(new Request(message.subarray(HEADER.size), caller)))
        yield parts && reply(replyType, isDump ? Flag.PartOfDump : 0, parts);
    }
  } catch (error) {
    if (!(error instanceof VerbsError)) throw error;
    caller.explain(describeRefusal(error));
    status.writeInt32LE(-constants.errno[error.code]);
  }
  const hasFailed = status.readInt32LE() !== 0;
  if (isDumping) yield reply(Type.Done, Flag.PartOfDump, [status]);
  else if (hasFailed && message.length <= LONGEST_REPEATED) yield reply(Type.Error, 0, [status, message]);
  else if (hasFailed || flags & Flag.Acknowledge)
    yield reply(Type.Error, Flag.Capped, [status, message.subarray(0, HEADER.size)]);
}

/** Answers what one call has sent from the port id `port`. */
export function* answerDatagram(data: Buffer, port: number, caller: Caller): Replies {
  for (let at = 0; at < data.length; ) {
    const length = at + HEADER.size <= data.length ? HEADER.read(data, at).nlmsg_len : 0;
    if (length < HEADER.size || at + length > data.length)
      return caller.explain('a netlink message is dropped without an answer: its header does not give its length');
    yield* answerMessage(data.subarray(at, at + length), port, caller);
    yield;
    at += alignUp(length, ALIGNMENT);
  }
}
