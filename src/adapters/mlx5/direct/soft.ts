/** The receiver's objects on a NIC of its own: behind mlx5's rings for `dv`, and behind our verbs driver for `ibv`. */

import { NO_CAPACITY } from '../../../model/attributes.js';
import { Access } from '../../../model/codes.js';
import type { Buffers, PacketQueue } from '../../../model/packet-frame.js';
import type { FullProvider } from '../../../model/provider.js';
import type { FlowRequest } from '../../../nic/ethernet/flow.js';
import type { FrameSource } from '../../../nic/ethernet/frame-source.js';
import type { RawQueuePair } from '../../../nic/ethernet/raw-queue-pair.js';
import { openCapture, Replay } from '../../../nic/ethernet/replay.js';
import { Rss } from '../../../nic/ethernet/rss.js';
import { openTap, TapDevice } from '../../../nic/ethernet/tap.js';
import { macOf } from '../../../nic/port.js';
import type { ProtectionDomain } from '../../../nic/resources.js';
import { Arena } from '../../../os/memory.js';
import { EmbeddedNic } from '../../../providers/embedded.js';
import { BufferSpace } from '../../../providers/hosted-driver.js';
import { warn } from '../../../providers/nic-options.js';
import { Mlx5Cq, Mlx5Qp } from '../device.js';
import { BLOCK_BYTES, CqeAt, DataAt, RecordAt } from '../layout.js';
import { ReceiveDriver } from '../receive-driver.js';
import type { RingPlace } from '../ring-place.js';
import { type Backend, type CreateDriver, type Defer, HASH_FIELDS, HASH_KEY, ignore } from './backend.js';
import type { Settings } from './options.js';
import { VerbsQueue } from './verbs-queue.js';

function allocateRing(count: number, entryBytes: number): { place: RingPlace; ring: Uint8Array; record: Uint8Array } {
  const size = count * entryBytes;
  const { bytes, address } = new Arena(size + RecordAt.End);
  const place = { space: new BufferSpace(bytes), address, count, entryBytes, record: address + size };
  return { place, ring: bytes.subarray(0, size), record: bytes.subarray(size) };
}

/** Nothing is undone piece by piece, since closing the NIC ends it all. */
class SoftBackend implements Backend {
  readonly mode: 'ibv' | 'dv';
  private readonly host = new EmbeddedNic({});
  private readonly driver: FullProvider;
  private readonly verbsPd: ReturnType<FullProvider['createPd']>;
  private readonly source: FrameSource;
  private readonly queues: RawQueuePair[] = [];
  private pd!: ProtectionDomain;

  constructor(
    private readonly settings: Settings,
    defer: Defer,
    createDriver: CreateDriver,
  ) {
    const { host } = this;
    const { nic, run } = host;
    const { replay, tap = '' } = settings;
    defer(() => host.close());
    this.driver = createDriver(host);
    this.verbsPd = this.driver.createPd();
    this.mode = settings.mode === 'ibv' ? 'ibv' : 'dv';
    this.source =
      replay === undefined
        ? new TapDevice(nic.ethernet, run, warn, openTap(tap), () => host.transmit())
        : new Replay(nic.ethernet, run, warn, openCapture(replay), macOf(nic.port.address));
    run.uplink = this.source;
  }

  get hasEnded(): boolean {
    return this.source.hasEnded;
  }

  register({ bytes, address }: Arena): number {
    const { lkey } = this.verbsPd.register(bytes, BigInt(address), Access.LocalWrite);
    this.pd = this.host.nic.keys.findLocal(lkey)?.pd as ProtectionDomain;
    return lkey;
  }

  createQueue(buffers: Buffers): PacketQueue {
    return this.mode === 'dv' ? this.createDirectQueue(buffers) : this.createVerbsQueue(buffers);
  }

  listen(flows: readonly FlowRequest[]): void {
    const { nic } = this.host;
    const qp = nic.createQp({ type: 'raw', pd: this.pd, signalAll: false, onEvent: ignore }) as RawQueuePair;
    qp.spreadBy(new Rss(nic.ethernet.createTable(this.queues), HASH_KEY, HASH_FIELDS));
    for (const flow of flows) nic.ethernet.createFlow(qp, flow);
    this.advance();
  }

  advance(): void {
    this.source.wake();
    this.host.transmit();
  }

  private createDirectQueue(buffers: Buffers): PacketQueue {
    const { nic, run } = this.host;
    const completions = allocateRing(2 * buffers.count, CqeAt.End);
    const entries = allocateRing(buffers.count, DataAt.End);
    const cq = new Mlx5Cq(nic, {
      run,
      place: completions.place,
      compresses: this.settings.compress ?? true,
      ignoresOverrun: false,
      onNotify: undefined,
      onEvent: ignore,
    });
    const { qp } = new Mlx5Qp(nic, {
      type: 'raw',
      pd: this.pd,
      sendCq: cq,
      receiveCq: cq,
      srq: undefined,
      capacity: NO_CAPACITY,
      sends: allocateRing(0, BLOCK_BYTES).place,
      receives: { ...entries.place, isLinked: false, headerBytes: 0, userIndex: 0 },
      onEvent: ignore,
    });
    this.adopt(qp.number);
    const { ring, record } = completions;
    return new ReceiveDriver(
      { entries: entries.ring, entryRecord: entries.record, completions: ring, completionRecord: record },
      buffers,
    );
  }

  private createVerbsQueue(buffers: Buffers): PacketQueue {
    const cq = this.driver.createCq(buffers.count, ignore, ignore);
    const capacity = { ...NO_CAPACITY, maxReceive: buffers.count, maxReceiveSge: 1 };
    const qp = this.verbsPd.createQp({
      type: 'raw',
      sendCq: cq,
      receiveCq: cq,
      srq: undefined,
      capacity,
      onEvent: ignore,
    });
    this.adopt(qp.number);
    return new VerbsQueue(cq, qp, buffers);
  }

  private adopt(qpn: number): void {
    const queue = this.host.nic.queuePairs.get(qpn) as RawQueuePair;
    queue.makeReady();
    this.queues.push(queue);
  }
}

export const openBackend = (settings: Settings, defer: Defer, createDriver: CreateDriver): Backend =>
  new SoftBackend(settings, defer, createDriver);
