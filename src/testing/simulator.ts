import { createHash } from 'node:crypto';
import { createDefaultDriver } from '../default-driver.js';
import type { Datagram } from '../links/simulated.js';
import { MTUS, type Mtu } from '../model/attributes.js';
import { checkChoice, checkRange, invalid, quote, VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { ATOMIC_BYTES } from '../model/operations.js';
import { RUN_OPTIONS, type RunOptions } from '../providers/nic-options.js';
import { SimulatedNic, Simulation } from '../providers/simulated.js';
import { checkOptions } from '../verbs/arguments.js';
import { Device } from '../verbs/device.js';
import { cancelled } from '../verbs/resource.js';

export interface SimulatedOptions extends RunOptions {
  /** Any unicast address. By default the next free one from 10.0.0.1. */
  readonly address?: string;
  /** Of the port. Default 4096. */
  readonly mtu?: Mtu;
}

const FIRST_ADDRESS = 0x0a000001;
const FIRST_MEMORY_ADDRESS = 2 ** 40;
const PAGE_BYTES = 4096;

/** Any number of software NICs in this thread, on virtual time. The same seed and program give the same run. */
export class Simulator implements Disposable {
  readonly seed: number;
  private readonly simulation: Simulation;
  private readonly devices: Device[] = [];
  private readonly sleepers = new Set<(error?: Error) => void>();
  private readonly hash = createHash('sha256');
  private nextAddress = FIRST_ADDRESS;
  private nextMemoryAddress = FIRST_MEMORY_ADDRESS;
  private isClosed = false;

  /** A network with no NIC yet, at time 0. */
  constructor(options: { readonly seed?: number } = {}) {
    checkOptions('a simulator', options, ['seed']);
    this.seed = checkRange('seed', options.seed ?? 0, 0, 0xffffffff);
    this.simulation = new Simulation(this.seed, (datagram) => this.record(datagram));
  }

  /** Virtual milliseconds since the start. */
  get now(): number {
    return this.simulation.network.now;
  }

  /** A SHA-256 of every frame that has passed between NICs so far, with its time. Equal runs have equal digests. */
  get digest(): string {
    return this.hash.copy().digest('hex');
  }

  /** From 0 up to 1, like `Math.random`, but given by the seed. */
  random(): number {
    return this.simulation.random() / 2 ** 32;
  }

  /** Adds a NIC. The times of its fault rules count from now. */
  open(options: SimulatedOptions = {}): Device {
    this.checkOpen();
    checkOptions('open', options, ['address', 'mtu', ...RUN_OPTIONS]);
    const mtu = checkChoice('mtu', options.mtu ?? 4096, MTUS);
    const address = options.address === undefined ? this.freeAddress() : parseAddress(options.address);
    const { simulation } = this;
    const entropy = { random: simulation.random, addressOf: (bytes: Uint8Array) => this.inventAddress(bytes) };
    const device = new Device(createDefaultDriver(new SimulatedNic(simulation, address, mtu, options)), entropy);
    this.devices.push(device);
    return device;
  }

  /** Resolves after so many virtual milliseconds. */
  async sleep(milliseconds: number): Promise<void> {
    this.checkOpen();
    if (!(Number.isFinite(milliseconds) && milliseconds >= 0)) {
      throw invalid(`sleep takes a number of milliseconds from 0, not ${quote(milliseconds)}`);
    }
    const { simulation, sleepers } = this;
    return new Promise((resolve, reject) => {
      const end = (error?: Error): void => {
        sleepers.delete(end);
        timer.dispose();
        simulation.hold(false);
        if (error) reject(error);
        else resolve();
      };
      const timer = simulation.timers.create(end);
      timer.start(milliseconds);
      sleepers.add(end);
      simulation.hold(true);
    });
  }

  /** Until `heal`, frames pass only within each group. The devices that no group names form one more. */
  partition(...groups: readonly (readonly Device[])[]): void {
    this.checkOpen();
    const own = new Set(this.devices);
    const sides = new Map<string, number>();
    for (const [side, group] of groups.entries()) {
      if (!Array.isArray(group) || !group.every((device) => own.has(device))) {
        throw invalid("each group of a partition is an array of this simulator's devices");
      }
      for (const { address } of group) {
        if ((sides.get(address) ?? side) !== side) throw invalid(`the device at ${address} is in two groups`);
        sides.set(address, side);
      }
    }
    this.simulation.network.sides = sides;
  }

  /** Ends a `partition`. */
  heal(): void {
    this.partition();
  }

  /** Closes its devices, and rejects every `sleep` with `ECANCELED`. */
  close(): void {
    this.isClosed = true;
    for (const end of this.sleepers) end(cancelled('simulator'));
    for (const device of this.devices.splice(0)) device.closeAll();
  }

  /** As `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  private checkOpen(): void {
    if (this.isClosed) throw new VerbsError('EBADF', 'the simulator is closed');
  }

  private freeAddress(): Gid {
    for (;;) {
      const number = this.nextAddress++;
      const address = Gid.ofIpv4([24, 16, 8, 0].map((shift) => (number >>> shift) & 0xff));
      if (!this.simulation.network.has(address)) return address;
    }
  }

  /** Real addresses differ from run to run, and they travel in packets. This one is as fit for atomics. */
  private inventAddress({ byteOffset, length }: Uint8Array): number {
    const address = this.nextMemoryAddress + (byteOffset % ATOMIC_BYTES);
    this.nextMemoryAddress += (Math.ceil(length / PAGE_BYTES) + 1) * PAGE_BYTES;
    return address;
  }

  private record({ source, destination, arrival, bytes }: Datagram): void {
    this.hash.update(`${arrival} ${source} ${destination} ${bytes.length}:`).update(bytes);
  }
}

function parseAddress(text: string): Gid {
  const address = Gid.parse(text, 'address');
  if (!address.isUnspecified && !address.isMulticast && !address.isLinkLocal) return address;
  throw invalid(`a NIC cannot have the address ${address}: it needs one unicast address that is not link-local`);
}
