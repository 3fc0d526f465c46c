/** The kinds of objects that `rdma res` lists, and what it is told of each. */

import { PORT_NUMBER, QP_STATES, type TransportName } from '../../model/attributes.js';
import type { CmId } from '../../nic/cm/id.js';
import type { Nic } from '../../nic/nic.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import { encodeAttribute } from '../../os/netlink-attributes.js';
import { GSI_QPN } from '../../wire/cm.js';
import type { RunDevice } from '../devices.js';
import { CmFile } from '../ucma/file.js';
import { endsOf } from '../ucma/queries.js';
import type { Context } from '../uverbs/context.js';
import { contextsOn } from '../uverbs/file.js';
import { Attr, NESTED } from './abi.js';
import { byte, long, nest, text, word } from './attributes.js';
import type { Caller } from './request.js';

export interface Entry {
  readonly number: number;
  readonly hasPort?: boolean;
  describe(showsKeys: boolean): Buffer[];
}

export interface ResourceKind {
  /** The attributes of a list of them, of one in that list, and of the number that picks one. */
  readonly list: Attr;
  readonly entry: Attr;
  readonly number: Attr;
  readonly belongsToPort?: boolean;
  /** It may yield nothing, to end a step. */
  entries(device: RunDevice, caller: Caller): Iterable<Entry | undefined>;
}

/** Of `enum ib_qp_type`. */
const GSI_TYPE = 1;
const QP_TYPES: Record<TransportName, number> = {
  rc: 2,
  uc: 3,
  ud: 4,
  raw: 8,
  xrc_initiator: 9,
  xrc_target: 10,
  dc_initiator: 0xff,
  dc_target: 0xff,
  srd: 0xff,
};

/** Of `enum rdma_cm_state`. An id that is listed has a device, so one that is idle is bound. */
const CM_STATES: Record<CmId['state'], number> = {
  resolving: 1,
  addressResolved: 2,
  routeResolved: 4,
  talking: 5,
  idle: 7,
  listening: 8,
};

const SOCKADDR_STORAGE_BYTES = 128;

/** No more fit into a message. */
const MOST_QP_RANGES = 128;

/** Gives each object a number when it is first asked for one. */
function numbering(): (object: object) => number {
  const numbers = new WeakMap<object, number>();
  let last = 0;
  return (object) => {
    if (!numbers.has(object)) numbers.set(object, ++last);
    return numbers.get(object) as number;
  };
}

const [contextNumber, pdNumber, cqNumber, regionNumber] = Array.from({ length: 4 }, numbering);

/** `rdma` reads the process's name from /proc. The id is 0 for a process in a namespace that we cannot see into. */
const owner = ({ pid }: { pid: number }): Buffer[] => (pid > 0 ? [word(Attr.Pid, pid)] : []);

/** Makes the `entries` of a kind whose objects belong to contexts. */
const inContexts = (entriesOf: (context: Context) => Iterable<Entry | undefined>): ResourceKind['entries'] =>
  function* (device, caller) {
    for (const context of contextsOn(device.host, caller.files())) yield* entriesOf(context);
  };

const describeGsi = ({ cm }: Nic): Buffer[] => [
  word(Attr.Port, PORT_NUMBER),
  word(Attr.Qpn, GSI_QPN),
  text(Attr.KernelName, 'ib_core'),
  word(Attr.SendPsn, cm.gsi.psn),
  byte(Attr.Type, GSI_TYPE),
  byte(Attr.State, QP_STATES.indexOf('rts')),
];

const hasPort = ({ attributes }: QueuePair): boolean => attributes.state !== 'reset';

function describeQp(qp: QueuePair, { opener }: Context): Buffer[] {
  const { type } = qp;
  const { state, remoteQpn, receivePsn, sendPsn } = qp.query();
  const isConnected = type === 'rc' || type === 'uc';
  return [
    ...(hasPort(qp) ? [word(Attr.Port, PORT_NUMBER)] : []),
    word(Attr.Qpn, qp.number),
    word(Attr.PdNumber, pdNumber(qp.pd)),
    ...owner(opener),
    ...(isConnected ? [word(Attr.RemoteQpn, remoteQpn), word(Attr.ReceivePsn, receivePsn)] : []),
    word(Attr.SendPsn, sendPsn),
    ...(isConnected || type === 'xrc_initiator' ? [byte(Attr.MigrationState, qp.migrationState)] : []),
    byte(Attr.Type, QP_TYPES[type]),
    byte(Attr.State, QP_STATES.indexOf(state)),
  ];
}

export const QPS: ResourceKind = {
  list: Attr.Qps,
  entry: Attr.QpEntry,
  number: Attr.Qpn,
  belongsToPort: true,
  *entries(device, caller) {
    yield { number: GSI_QPN, hasPort: true, describe: () => describeGsi(device.host.nic) };
    for (const context of contextsOn(device.host, caller.files())) {
      for (const { qp } of context.qps.values()) {
        // Linux does not track these either: many processes may share one.
        if (qp.type === 'xrc_target') yield;
        else yield { number: qp.number, hasPort: hasPort(qp), describe: () => describeQp(qp, context) };
      }
    }
  },
};

function describeCmId(id: CmId): Buffer[] {
  const [source, destination] = endsOf(id);
  return [
    word(Attr.Port, PORT_NUMBER),
    ...(id.qpn ? [word(Attr.Qpn, id.qpn), byte(Attr.Type, QP_TYPES[id.type])] : []),
    word(Attr.PortSpace, id.portSpace),
    byte(Attr.State, CM_STATES[id.state]),
    encodeAttribute(Attr.Source, source, SOCKADDR_STORAGE_BYTES),
    encodeAttribute(Attr.Destination, destination, SOCKADDR_STORAGE_BYTES),
  ];
}

export const CM_IDS: ResourceKind = {
  list: Attr.CmIds,
  entry: Attr.CmIdEntry,
  number: Attr.CmIdNumber,
  belongsToPort: true,
  *entries({ host }, caller) {
    const { cm } = host.nic;
    for (const file of caller.files()) {
      if (!(file instanceof CmFile)) continue;
      for (const { id, handle: number } of file.channel.all) {
        const describe = (): Buffer[] => [...describeCmId(id), word(Attr.CmIdNumber, number), ...owner(file)];
        // A listener on a wildcard listens on every device.
        const isListed = id.hasDevice
          ? id.manager === cm
          : id.isListening && id.source?.ip.isUnspecified && id.runOn(cm);
        yield isListed ? { number, hasPort: true, describe } : undefined;
      }
    }
  },
};

export const CQS: ResourceKind = {
  list: Attr.Cqs,
  entry: Attr.CqEntry,
  number: Attr.CqNumber,
  entries: inContexts(function* (context) {
    for (const { device } of context.cqs.values()) {
      const number = cqNumber(device.cq);
      const describe = (): Buffer[] => [
        word(Attr.CqSize, context.sizeOf(device)),
        long(Attr.Users, device.cq.users),
        byte(Attr.AdaptiveModeration, 0),
        word(Attr.CqNumber, number),
        word(Attr.ContextNumber, contextNumber(context)),
        ...owner(context.opener),
      ];
      yield { number, describe };
    }
  }),
};

export const REGIONS: ResourceKind = {
  list: Attr.Regions,
  entry: Attr.RegionEntry,
  number: Attr.RegionNumber,
  entries: inContexts(function* ({ regions, opener }) {
    for (const region of regions.values()) {
      const number = regionNumber(region);
      const describe = (showsKeys: boolean): Buffer[] => [
        ...(showsKeys ? [word(Attr.Rkey, region.key), word(Attr.Lkey, region.lkey)] : []),
        long(Attr.RegionLength, BigInt.asUintN(64, BigInt(region.length))),
        word(Attr.RegionNumber, number),
        word(Attr.PdNumber, pdNumber(region.pd)),
        ...owner(opener),
      ];
      yield { number, describe };
    }
  }),
};

export const PDS: ResourceKind = {
  list: Attr.Pds,
  entry: Attr.PdEntry,
  number: Attr.PdNumber,
  entries: inContexts(function* (context) {
    for (const pd of context.pds.values()) {
      const number = pdNumber(pd);
      const describe = (): Buffer[] => [
        long(Attr.Users, pd.users),
        word(Attr.PdNumber, number),
        word(Attr.ContextNumber, contextNumber(context)),
        ...owner(context.opener),
      ];
      yield { number, describe };
    }
  }),
};

export const CONTEXTS: ResourceKind = {
  list: Attr.Contexts,
  entry: Attr.ContextEntry,
  number: Attr.ContextNumber,
  entries: inContexts((context) => {
    const number = contextNumber(context);
    return [{ number, describe: () => [word(Attr.ContextNumber, number), ...owner(context.opener)] }];
  }),
};

type Range = [first: number, last: number];

const describeRange = ([first, last]: Range): Buffer =>
  nest(
    Attr.QpEntry | NESTED,
    first === last ? [word(Attr.Qpn, first)] : [word(Attr.RangeStart, first), word(Attr.RangeEnd, last)],
  );

export const SRQS: ResourceKind = {
  list: Attr.Srqs,
  entry: Attr.SrqEntry,
  number: Attr.SrqNumber,
  entries: inContexts(function* ({ srqs, qps, opener }) {
    if (srqs.size === 0) return;
    const qpns = new Map<object | undefined, Range[]>();
    for (const { qp } of qps.values()) {
      const ranges = qpns.get(qp.request.receives) ?? [];
      const last = ranges.at(-1);
      if (last?.[1] === qp.number - 1) last[1]++;
      else if (ranges.length < MOST_QP_RANGES) ranges.push([qp.number, qp.number]);
      qpns.set(qp.request.receives, ranges);
      yield;
    }
    for (const { device } of srqs.values()) {
      const { number, pd, xrc } = device.srq;
      const describe = (): Buffer[] => [
        word(Attr.SrqNumber, number),
        byte(Attr.Type, xrc ? 1 : 0),
        word(Attr.PdNumber, pdNumber(pd)),
        ...(xrc ? [word(Attr.CqNumber, cqNumber(xrc.cq))] : []),
        nest(Attr.Qps | NESTED, qpns.get(device.srq)?.map(describeRange) ?? []),
        ...owner(opener),
      ];
      yield { number, describe };
    }
  }),
};
