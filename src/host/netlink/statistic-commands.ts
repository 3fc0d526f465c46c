/** `rdma statistic`. A port has counters; no queue pair is bound to a set of its own, and no region has any. */
import { PORT_NUMBER } from '../../model/attributes.js';
import { invalid, VerbsError } from '../../model/errors.js';
import type { RunDevice } from '../devices.js';
import { readCounters } from '../port-counters.js';
import { Attr, NESTED, Type } from './abi.js';
import { long, nest, text, word } from './attributes.js';
import { type Answer, type Handler, identify, type Request } from './request.js';
import { handlerOf } from './resource-commands.js';
import { REGIONS } from './resources.js';

const NO_BINDING = 0;

const REGION_STATISTICS = handlerOf({
  ...REGIONS,
  *entries(device, caller) {
    for (const entry of REGIONS.entries(device, caller))
      yield entry && { number: entry.number, describe: () => [word(Attr.RegionNumber, entry.number)] };
  },
});

function listCounters(device: RunDevice, describe: (value: number, index: number) => Buffer): Answer {
  const counters = Object.entries(readCounters(device.family, device.host.nic, device.run).hw_counters);
  const entries = counters.map(([name, value], index) =>
    nest(Attr.CounterEntry | NESTED, [text(Attr.CounterName, name), describe(value, index)]),
  );
  return [[...identify(device), word(Attr.Port, PORT_NUMBER), nest(Attr.Counters | NESTED, entries)]];
}

function isAboutRegions(request: Request): boolean {
  const subject = request.word(Attr.StatisticOf);
  if (subject !== Attr.Qps && subject !== Attr.Regions) throw invalid('only queue pairs and regions have statistics');
  return subject === Attr.Regions;
}

export const STATISTIC_COMMANDS: Record<number, Handler> = {
  [Type.GetStatistic]: {
    get(request) {
      if (!request.has(Attr.StatisticOf))
        return listCounters(request.deviceOfPort(), (value) => long(Attr.CounterValue, value));
      if (isAboutRegions(request)) return REGION_STATISTICS.get(request);
      const device = request.deviceOfPort();
      if (request.has(Attr.CounterSetId)) throw new VerbsError('ENOENT', 'no queue pair is bound to a set of counters');
      if (!request.has(Attr.StatisticMode))
        throw invalid('the request asks for neither a set of counters nor the mode');
      return [[...identify(device), word(Attr.Port, PORT_NUMBER), word(Attr.StatisticMode, NO_BINDING)]];
    },
    dump(request) {
      request.deviceOrPort();
      return isAboutRegions(request) ? REGION_STATISTICS.dump(request) : [];
    },
  },
  [Type.GetCounterStatus]: {
    get: (request) => listCounters(request.deviceOfPort(), (_, index) => word(Attr.CounterIndex, index)),
  },
};
