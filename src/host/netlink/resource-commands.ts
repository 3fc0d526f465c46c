/** `rdma res` */
import { invalid, VerbsError } from '../../model/errors.js';
import type { RunDevice } from '../devices.js';
import { Attr, Type } from './abi.js';
import { long, nest, text } from './attributes.js';
import { type Answer, type Caller, type Handler, identify } from './request.js';
import { CM_IDS, CONTEXTS, CQS, PDS, QPS, REGIONS, type ResourceKind, SRQS } from './resources.js';

/** Programs read into a buffer of one page, and the message has more than its list. */
const LIST_BYTES = 3584;

const SUMMARY = { pd: PDS, cq: CQS, qp: QPS, cm_id: CM_IDS, mr: REGIONS, ctx: CONTEXTS, srq: SRQS };

function* summarize(devices: readonly RunDevice[], caller: Caller): Answer {
  for (const device of devices) {
    const counts: Buffer[] = [];
    for (const [name, kind] of Object.entries(SUMMARY)) {
      let count = 0;
      for (const entry of kind.entries(device, caller)) {
        if (entry) count++;
        yield;
      }
      counts.push(nest(Attr.SummaryEntry, [text(Attr.SummaryName, name), long(Attr.SummaryCount, count)]));
    }
    yield [...identify(device), nest(Attr.Summary, counts)];
  }
}

export const handlerOf = (kind: ResourceKind): Required<Pick<Handler, 'get' | 'dump'>> => ({
  *get(request) {
    const { caller } = request;
    const device = request.deviceOrPort();
    const number = request.word(kind.number);
    if (request.has(Attr.Port) !== Boolean(kind.belongsToPort))
      throw invalid(`a request for one such object must name ${kind.belongsToPort ? 'its' : 'no'} port`);
    const showsKeys = caller.isAdministrator();
    for (const entry of kind.entries(device, caller)) {
      if (entry?.number === number) return yield [...identify(device), ...entry.describe(showsKeys)];
      yield;
    }
    throw new VerbsError('ENOENT', `the device has no such object with the number ${number}`);
  },

  *dump(request) {
    const { caller } = request;
    const device = request.deviceOrPort();
    const needsPort = kind.belongsToPort && request.has(Attr.Port);
    const showsKeys = caller.isAdministrator();
    const list: Buffer[] = [];
    const takeMessage = (): Buffer[] => [...identify(device), nest(kind.list, list.splice(0))];
    let bytes = 0;
    for (const entry of kind.entries(device, caller)) {
      const described = entry && (entry.hasPort || !needsPort) && nest(kind.entry, entry.describe(showsKeys));
      if (described && bytes + described.length > LIST_BYTES) {
        bytes = 0;
        yield takeMessage();
      }
      if (described) {
        list.push(described);
        bytes += described.length;
      }
      yield;
    }
    if (list.length > 0) yield takeMessage();
  },
});

export const RESOURCE_COMMANDS: Record<number, Handler> = {
  [Type.GetSummary]: {
    get: (request) => summarize([request.device()], request.caller),
    dump: ({ caller }) => summarize(caller.devices, caller),
  },
  [Type.GetQp]: handlerOf(QPS),
  [Type.GetCmId]: handlerOf(CM_IDS),
  [Type.GetCq]: handlerOf(CQS),
  [Type.GetRegion]: handlerOf(REGIONS),
  [Type.GetPd]: handlerOf(PDS),
  [Type.GetContext]: handlerOf(CONTEXTS),
  [Type.GetSrq]: handlerOf(SRQS),
};
