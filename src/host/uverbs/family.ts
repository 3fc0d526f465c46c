/** What differs from one stock provider to the next. A family also has a subclass of `Context`, which makes its queues. */
import type { ReceiveWork, SendWork, Word64 } from '../../model/work.js';
import type { Nic } from '../../nic/nic.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { CompletionSink } from '../../nic/seam.js';
import type { GivensOf } from '../../os/struct.js';
import type { CounterTables } from '../port-counters.js';
import type { PciFunction } from '../sysfs/pci.js';
import type { DEVICE, EXTENDED_DEVICE } from './abi.js';
import type { Command, Handlers } from './command.js';
import type { Context, ContextInit } from './context.js';
import type { VerbsFile } from './file.js';
import type { Method } from './ioctl.js';
import type { QpFactory } from './qp-commands.js';
import type { ListedRing } from './ring-directory.js';

/** How the launcher goes on where a daemon that has died left off in the rings of a context's `directory`. */
export interface RingFlushing {
  openCq(ring: ListedRing): CompletionSink & { hasRoom(): boolean };
  /** The function passes the oldest request that is posted, and sets the id of its completion. False if there is none. */
  openWorkQueue(ring: ListedRing): (id: Word64) => boolean;
}

/** An RC queue pair with its completion queue, as a driver inside the daemon has them. A full ring drops what is posted. */
export interface OwnQueues {
  readonly qp: QueuePair;
  postSend(work: SendWork, inline: readonly Uint8Array[]): void;
  postReceive(work: ReceiveWork): void;
  dropCompletions(): void;
  destroy(): void;
}

export type CreateOwnQueues = (nic: Nic, pd: ProtectionDomain) => OwnQueues;

export interface Family {
  /** The file in /dev/infiniband and the name of a run's first device. Those of further ones count on from these. */
  readonly node: string;
  readonly deviceName: string;
  readonly providerAbi: number;
  /** Of `enum rdma_driver_id`. libibverbs picks the provider by it. */
  readonly driverId: number;
  /** A card's version, for programs that check it. Otherwise it is the package's. */
  readonly firmware?: string;
  /** Where its GID table has the NIC's address, if not only at index 1. */
  readonly addressIndexes?: readonly number[];
  /**
   * Only for a port that is not RoCE: what it answers to `ibv_query_port` in RoCE's place. Its node type and its link layer
   * are unspecified, it shows no interface, and the connection manager does not serve it.
   */
  readonly ownFabric?: (mtu: number) => { readonly max_msg_sz: number; readonly lmc: number };
  /** The kernel's module that would drive it. */
  readonly driver: string;
  /** A device without one is virtual. */
  readonly pci?: PciFunction;
  /** More files for the device's folder in sysfs. */
  readonly sysfs?: Record<string, string>;
  /** Its own, if it does not count as Soft-RoCE does. */
  readonly counters?: CounterTables;
  /** These replace the NIC's own values in the answer to `ibv_query_device`. */
  readonly device: GivensOf<typeof DEVICE>;
  readonly extendedDevice?: Omit<GivensOf<typeof EXTENDED_DEVICE>, 'base'>;
  /** Bits of `device_cap_flags_ex`. */
  readonly capabilities: bigint;
  /** The `Access` bits that its regions can have, if not all. */
  readonly regionAccess?: number;
  /** Its rings have room for only 24 bits of a key. */
  readonly hasShortKeys?: boolean;
  /** A driver with no hardware to program takes a region of no bytes, and attributes that overflow their fields. */
  readonly isSoftware?: boolean;
  /** Only if its contexts can be imported: the methods that make queues there. */
  readonly methodsOnceImported?: readonly Method<VerbsFile>[];
  /** Commands and methods that only this family has, or that replace the core's. They get the context that `open` made. */
  readonly commands?: Handlers<never>;
  readonly methods?: readonly Method<never>[];
  /** Queue pairs beyond RC, UC and UD, by `enum ibv_qp_type`. */
  readonly otherQps?: Record<number, QpFactory<never>>;
  readonly flushing: RingFlushing;
  /** For the daemon's warm-up. One family with this is enough to warm up all that they share. */
  readonly createOwnQueues?: CreateOwnQueues;
  open(init: ContextInit, command: Command): Context;
}
