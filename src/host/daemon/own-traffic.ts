import { writeSync } from 'node:fs';
import { Access, Opcode, SendFlag } from '../../model/codes.js';
import { Gid } from '../../model/gid.js';
import { ReceiveWork, SendWork } from '../../model/work.js';
import type { Region } from '../../nic/memory/regions.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import { Run } from '../../nic/run.js';
import { SystemClock } from '../../os/clock.js';
import { Arena } from '../../os/memory.js';
import { WaitPolicy } from '../../os/wait-policy.js';
import { Doorbell } from '../doorbell.js';
import type { Poller } from '../poller.js';
import { ProcessMemory } from '../process-memory.js';
import { DoorbellWord, WaitingWord } from '../shim-protocol.js';
import type { CreateOwnQueues, OwnQueues } from '../uverbs/family.js';
import { Scheduler } from './scheduler.js';
import { ServedNic } from './served-nic.js';

const LONGEST = 20_000;
/** Its upper and lower halves are both large, and an offset carries from one to the other. */
const IOVA = 0x7ffe_ffff_f000;
const ACCESS = Access.LocalWrite | Access.RemoteWrite | Access.RemoteRead | Access.RemoteAtomic;
const PATH = { sourceGidIndex: 1, hopLimit: 1, trafficClass: 0, flowLabel: 0, serviceLevel: 0 };
const RECEIVING = { state: 'rtr', mtu: 256, receivePsn: 0, maxDestReadAtomic: 16, minRnrTimer: 1 } as const;
const SENDING = { state: 'rts', sendPsn: 0, timeout: 14, retryCount: 7, rnrRetry: 7, maxReadAtomic: 4 } as const;

/** What most traffic is made of. Compiled code that meets anything else is thrown away. */
const MESSAGES: readonly (readonly [opcode: Opcode, length: number, flags: number, copies: number])[] = [
  [Opcode.Write, LONGEST, SendFlag.Signaled, 10],
  [Opcode.Send, 8, SendFlag.Signaled, 1],
  [Opcode.Send, 8, SendFlag.Inline, 1],
  [Opcode.Send, 8, 0, 3],
  [Opcode.Send, LONGEST, SendFlag.Signaled, 1],
  [Opcode.Write, 8, SendFlag.Inline | SendFlag.Signaled, 3],
  [Opcode.Write, LONGEST, 0, 1],
  [Opcode.WriteWithImmediate, 8, SendFlag.Signaled, 1],
  [Opcode.Read, LONGEST, SendFlag.Signaled, 6],
  [Opcode.Read, 8, SendFlag.Signaled, 1],
  [Opcode.FetchAndAdd, 8, SendFlag.Signaled, 1],
  [Opcode.Read, 8, 0, 2],
  [Opcode.Send, 8, SendFlag.Inline | SendFlag.Signaled, 1],
];

/** Stands for a process and its shim. */
interface End {
  readonly doorbell: Doorbell;
  readonly poller: Poller;
  readonly waiting: Int32Array;
}

/** The traffic of two made-up programs, on a NIC that nobody can see or reach. */
export class OwnTraffic {
  private readonly scheduler: Scheduler;
  private readonly served: ServedNic;
  private readonly buffer = new Arena(LONGEST);
  private readonly pd: ProtectionDomain;
  private readonly region: Region;
  private readonly ends: readonly End[];
  private queues: readonly OwnQueues[] = [];
  private readonly send = new SendWork();
  private readonly receive = new ReceiveWork();

  /** The NIC waits for work as it would with so many `cores`. */
  constructor(
    private readonly createQueues: CreateOwnQueues,
    address: Gid,
    cores: number,
  ) {
    const { buffer } = this;
    const clock = new SystemClock();
    const wake = (slot: number): void => this.queues[slot]?.qp.wake();
    // Code that has met only one callback is compiled for that one alone.
    const scheduler = new Scheduler(clock, cores > 0 ? wake : wake.bind(this), new WaitPolicy(clock, cores));
    this.scheduler = scheduler;
    this.served = new ServedNic(address, scheduler, () => {});
    const { nic } = this.served;
    const space = ProcessMemory.reach(process.pid, [], buffer.address, Buffer.alloc(1)) as ProcessMemory;
    const segments = [{ address: buffer.address, length: LONGEST }];
    this.pd = nic.createPd(Run.begin(nic, {}));
    this.region = nic.createRegion(this.pd, { space, segments, iova: BigInt(IOVA), access: ACCESS });
    this.ends = [0, 1].map(() => {
      const doorbell = new Doorbell(scheduler.onWake);
      const poller = scheduler.pollers.add(process.pid, doorbell);
      return { doorbell, poller, waiting: doorbell.wordsFrom(DoorbellWord.Waiting) };
    });
  }

  /** On a new connection, each end sends each kind of message so many times. */
  exchange(times: number): void {
    const queues = this.connect();
    queues[0].qp.modify(SENDING);
    this.post(0, 0);
    queues[1].qp.modify(SENDING);
    for (let sent = 0; sent < 2 * times * MESSAGES.length; sent++) this.post(sent % 2, sent % MESSAGES.length);
    // As a shim wakes a daemon that sleeps.
    for (const { doorbell } of this.ends) writeSync(doorbell.waker.fd, '1');
  }

  close(): void {
    this.disconnect();
    for (const { doorbell } of this.ends) doorbell.close();
    this.served.close();
  }

  private connect(): readonly OwnQueues[] {
    const { nic } = this.served;
    this.disconnect();
    this.queues = this.ends.map(() => this.createQueues(nic, this.pd));
    const path = { ...PATH, gid: new Gid(nic.port.address.bytes) };
    for (const [side, { qp }] of this.queues.entries()) {
      if (qp.sendCq) qp.sendCq.poller = this.ends[side].poller;
      qp.modify({ state: 'init', port: 1, pkeyIndex: 0, access: ACCESS });
      qp.modify({ ...RECEIVING, path, remoteQpn: this.queues[1 - side].qp.number });
    }
    return this.queues;
  }

  private disconnect(): void {
    for (const queues of this.queues) queues.destroy();
    this.queues = [];
  }

  private post(side: number, kind: number): void {
    const { send, receive, region, queues } = this;
    const [opcode, length, flags, copies] = MESSAGES[kind];
    Object.assign(send, { opcode, length, flags });
    for (const { list } of [send, receive]) {
      list.clear();
      list.add(list === send.list ? length : LONGEST, region.lkey).address.setNumber(IOVA);
    }
    send.remote.address.setNumber(IOVA);
    send.remote.key = region.key;
    for (let left = copies; left > 0; left--) {
      queues[1 - side].postReceive(receive);
      queues[side].postSend(send, [this.buffer.bytes.subarray(0, length)]);
    }
    const { doorbell, waiting } = this.ends[side];
    waiting[WaitingWord.HasPolled] = 1;
    waiting[WaitingWord.Asleep] = kind % 2;
    doorbell.ring(side);
    // A doorbell may be rung as the NIC is about to sleep.
    if (copies > 1) this.ends[1 - side].doorbell.ring(1 - side);
    this.scheduler.onWake(doorbell);
    while (this.served.nic.engine.hasWork) this.scheduler.run(true);
    for (const end of queues) end.dropCompletions();
  }
}
