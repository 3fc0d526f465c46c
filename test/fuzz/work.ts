/** The kinds of queue pair, how each is connected, and valid requests for it. */
import { Opcode, SendFlag, Status } from '../../dist/model/codes.js';

export const REGION_BYTES = 1 << 15;
export const POISON = 0xa5;
export const QKEY = 0x1111;
export const DC_KEY = 0x1234_5678_9abcn;
export const MTU = 256;
/** Local write, the three remote rights, binding, and flushing for visibility. */
export const ALL_ACCESS = 0x11f;

/** Each kind, with the kind that it talks to. */
export const COUNTERPARTS = {
  rc: 'rc',
  uc: 'uc',
  ud: 'ud',
  srd: 'srd',
  xrc_initiator: 'xrc_target',
  xrc_target: 'xrc_initiator',
  dc_initiator: 'dc_target',
  dc_target: 'dc_initiator',
};

export const isTarget = (kind) => kind.endsWith('_target');

export const pathTo = (gid) => ({
  gid,
  sourceGidIndex: 1,
  hopLimit: 1,
  trafficClass: 0,
  flowLabel: 0,
  serviceLevel: 0,
});

/** The changes that take a queue pair from any state to one in which it works. Both directions begin at `psn`. */
export function stepsFor(kind, gid, remoteQpn, psn) {
  const [path, port, mtu, access] = [pathTo(gid), { port: 1, pkeyIndex: 0 }, MTU, ALL_ACCESS];
  const connected = { path, mtu, remoteQpn, receivePsn: psn };
  const responding = { ...connected, maxDestReadAtomic: 4, minRnrTimer: 1 };
  const retrying = { sendPsn: psn, timeout: 8, retryCount: 7, rnrRetry: 6, maxReadAtomic: 4 };
  const steps = {
    rc: [{ ...port, access }, responding, retrying],
    uc: [{ ...port, access }, connected, { sendPsn: psn }],
    ud: [{ ...port, qkey: QKEY }, {}, { sendPsn: psn }],
    srd: [{ ...port, qkey: QKEY }, {}, { sendPsn: psn, rnrRetry: 2 }],
    raw: [{ port: 1 }, {}, {}],
    xrc_initiator: [{ ...port, access }, connected, retrying],
    xrc_target: [{ ...port, access }, responding],
    dc_initiator: [port, { mtu }, retrying],
    dc_target: [
      { ...port, access },
      { path, mtu, minRnrTimer: 1 },
    ],
  }[kind];
  return [{}, ...steps].map((changes, index) => ({ ...changes, state: ['reset', 'init', 'rtr', 'rts'][index] }));
}

/** Fills in a `SendWork`, or a `ReceiveWork` as far as it has the fields. */
export function fillWork(work, { id = 0, opcode, flags = SendFlag.Signaled, elements = [], to, offset = 0, ...more }) {
  work.id.setNumber(id);
  work.status = Status.Success;
  work.list.clear();
  for (const { address, length, key } of elements) work.list.add(length, key | 0).address.setNumber(address);
  if (opcode === undefined) return work;
  Object.assign(work, {
    opcode,
    flags,
    length: work.list.length,
    immediate: more.immediate | 0,
    remoteQkey: to.qkey ?? QKEY,
  });
  Object.assign(work, { destination: to.gid, remoteQpn: to.qpn, remoteSrq: to.srq, addressHandle: to.addressHandle });
  work.remote.address.setNumber(to.address + offset);
  work.remote.key = to.key | 0;
  work.accessKey.setBigInt(to.accessKey ?? DC_KEY);
  work.swapOrAdd.setNumber(more.swapOrAdd ?? 1);
  work.compare.setNumber(more.compare ?? 0);
  return work;
}

const SENDS = [Opcode.Send, Opcode.SendWithImmediate];
const UNRELIABLE = [...SENDS, Opcode.Write, Opcode.WriteWithImmediate];
const WORD_SIZED = [Opcode.CompareAndSwap, Opcode.FetchAndAdd, Opcode.AtomicWrite];
const RELIABLE = [...UNRELIABLE, Opcode.Read, Opcode.Read, Opcode.CompareAndSwap, Opcode.FetchAndAdd];
const OPCODES = { ud: SENDS, uc: UNRELIABLE, srd: [...UNRELIABLE, Opcode.Read], raw: [Opcode.Send] };
const LONGEST = 1000;

/** Often at an end of the region, where a small error leaves it. */
const offsetFor = (dice, length) => dice.pick([0, REGION_BYTES - length, 8 * dice.below((REGION_BYTES - length) >> 3)]);

const elementIn = (dice, { address, lkey: key }, length) => ({
  address: address + offsetFor(dice, length),
  length,
  key,
});

export const randomReceive = (dice, region) => ({ elements: [elementIn(dice, region, 2 * LONGEST)] });

/** `rare` are further opcodes that the ring can express. */
export function randomSend(dice, kind, region, to, rare = []) {
  const opcode = dice.pick(rare.length > 0 && dice.chance(0.1) ? rare : (OPCODES[kind] ?? RELIABLE));
  const lengths = kind === 'ud' ? [0, 1, 200] : [0, 1, 64, MTU, MTU + 1, 2 * MTU, LONGEST];
  const length = WORD_SIZED.includes(opcode) ? 8 : dice.pick(lengths);
  const first = length > 8 && dice.chance(0.3) ? dice.below(length) : 0;
  const elements = [first, length - first].filter(Boolean).map((part) => elementIn(dice, region, part));
  const flags = (dice.word() & (SendFlag.Signaled | SendFlag.Solicited)) | (dice.chance(0.05) ? SendFlag.Fence : 0);
  const immediate = opcode === Opcode.Flush ? 1 : to.key ^ 1;
  return { opcode, flags, elements, to, offset: offsetFor(dice, length), immediate };
}
