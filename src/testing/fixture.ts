import { AssertionError } from 'node:assert';
import { QP_TYPES, type QpCapacity, type QpType } from '../model/attributes.js';
import { LONGEST_TIMER_MS } from '../model/environment.js';
import { checkChoice, checkRange, invalid } from '../model/errors.js';
import type { Feature } from '../model/features.js';
import { OPEN_OPTIONS, type OpenOptions, open } from '../open.js';
import { checkOptions } from '../verbs/arguments.js';
import { Device } from '../verbs/device.js';
import { CAPACITY_OPTIONS, withoutUndefined } from '../verbs/queue-pair.js';
import type { Resource } from '../verbs/resource.js';
import { Pair, type SettingsOfType } from './pair.js';
import { Side } from './side.js';
import { skipUnlessHas } from './skip.js';

export type Devices = readonly [Device, Device];

export interface FixtureOptions extends OpenOptions {
  /** Devices that are open already, such as simulated ones. They stay open. */
  readonly devices?: Devices;
  /** How many milliseconds a side waits for a completion or an event. Default 10,000. */
  readonly timeout?: number;
}

/** A side's queues hold 64 requests of 4 elements and 64 inline bytes by default, within the device's limits. */
export interface PairOptions<Type extends QpType = QpType> extends Partial<QpCapacity> {
  /** Gives each side a shared receive queue. */
  readonly srq?: boolean;
  /** Whether a side polls for its completions, which is the default, or sleeps until it is notified. */
  readonly wait?: 'poll' | 'event';
  /** Puts both sides on the first device. */
  readonly loopback?: boolean;
  /** How to connect the sides. With `false` they stay in `init`. */
  readonly connect?: SettingsOfType[Type] | false;
}

const FIXTURE_OPTIONS = [...OPEN_OPTIONS, 'devices', 'timeout'];
const PAIR_OPTIONS = [...CAPACITY_OPTIONS, 'srq', 'wait', 'loopback', 'connect'];

const DEFAULT_TIMEOUT_MS = 10_000;
const QUEUE_SIZE = 64;
const ELEMENTS = 4;
const INLINE_BYTES = 64;
/** A completion queue has room for the full queues of this many siblings. */
const QUEUES_PER_CQ = 4;

/** Two devices, and all that a test makes on them. */
export class Fixture implements Disposable, AsyncDisposable {
  private readonly kept: Resource[] = [];
  private readonly openBefore: string[];
  private isClosed = false;

  /** @internal */
  constructor(
    readonly devices: Devices,
    private readonly ownsDevices: boolean,
    private readonly timeout = DEFAULT_TIMEOUT_MS,
  ) {
    this.openBefore = this.openObjects();
  }

  /** Throws a `Skip` unless both devices have all these. */
  needs(...features: Feature[]): void {
    for (const feature of features) for (const device of this.devices) skipUnlessHas(device, feature);
  }

  /**
   * Makes a queue pair on each device, and connects the two unless told otherwise. Throws a `Skip` if a device lacks
   * the type.
   */
  pair<Type extends QpType>(type: Type, options: PairOptions<Type> = {}): Pair<Type> {
    checkOptions('a pair', options, PAIR_OPTIONS);
    const { connect, loopback, ...forSides } = options;
    this.needs(checkChoice('type', type, QP_TYPES));
    if (checkChoice('srq', options.srq ?? false, [true, false])) this.needs('srq');
    const [first, second] = this.devices;
    const other = checkChoice('loopback', loopback ?? false, [true, false]) ? first : second;
    const pair = new Pair(this.side(first, type, forSides), this.side(other, type, forSides));
    return connect === false ? pair : pair.connect(connect);
  }

  /** Closes what it made, children first. Throws if the test has left objects of its own open. */
  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    for (const resource of this.kept.reverse()) resource.close();
    const leaks = describeSurplus(this.openObjects(), this.openBefore);
    if (this.ownsDevices) for (const device of this.devices) device.closeAll();
    if (leaks) throw new AssertionError({ message: `the test left open: ${leaks}` });
  }

  /** As `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** As `close`. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  private side<Type extends QpType>(device: Device, type: Type, options: PairOptions<Type>): Side<Type> {
    const { srq, wait = 'poll', ...asked } = options;
    checkChoice('wait', wait, ['poll', 'event']);
    const { maxSge, maxInline, maxCqSize, maxQueueSize } = device.limits;
    const capacity = {
      maxSend: QUEUE_SIZE,
      maxReceive: QUEUE_SIZE,
      maxSendSge: Math.min(ELEMENTS, maxSge),
      maxReceiveSge: Math.min(ELEMENTS, maxSge),
      maxInline: Math.min(INLINE_BYTES, maxInline),
      ...withoutUndefined(asked),
    };
    const keep = <T extends Resource>(resource: T): T => {
      this.kept.push(resource);
      return resource;
    };
    const sends = checkRange('maxSend', capacity.maxSend, 0, maxQueueSize);
    const receives = checkRange('maxReceive', capacity.maxReceive, 0, maxQueueSize);
    const size = Math.min(QUEUES_PER_CQ * Math.max(QUEUE_SIZE, sends, receives), maxCqSize);
    const pd = keep(device.createPd());
    return new Side(type, {
      pd,
      sendCq: keep(device.createCq({ size })),
      receiveCq: keep(device.createCq({ size })),
      srq: srq ? keep(pd.createSrq({ size: capacity.maxReceive, maxSge: capacity.maxReceiveSge })) : undefined,
      capacity,
      wait,
      timeout: this.timeout,
      keep,
    });
  }

  private openObjects(): string[] {
    return [...new Set(this.devices)].flatMap((device) => device.openDescendants());
  }
}

/** As in `region (2), queue pair (1)`. */
function describeSurplus(now: readonly string[], before: readonly string[]): string {
  const counts = new Map<string, number>();
  for (const kind of now) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  for (const kind of before) counts.set(kind, (counts.get(kind) ?? 0) - 1);
  return [...counts].flatMap(([kind, count]) => (count > 0 ? `${kind} (${count})` : [])).join(', ');
}

/**
 * @internal One device for each side. An address can have only one NIC, which then serves both. Faults and a capture go
 * to the first alone, where they meet each packet once.
 */
export async function openDevices(options: OpenOptions): Promise<Devices> {
  const given = withoutUndefined(options);
  const device = process.env.IBV_DEV?.trim();
  const isLeftOpen =
    Object.keys(given).every((name) => name === 'provider') && (given.provider ?? 'system') === 'system';
  const chosen = device && isLeftOpen ? { ...given, device } : given;
  const first = await open(chosen);
  try {
    return [
      first,
      options.address === undefined ? await open({ ...chosen, faults: undefined, capture: undefined }) : first,
    ];
  } catch (error) {
    first.closeAll();
    throw error;
  }
}

/** Opens two software NICs, or twice the device that the options or `IBV_DEV` name. With `address`, one NIC serves both sides. */
export async function openFixture(options: FixtureOptions = {}): Promise<Fixture> {
  checkOptions('openFixture', options, FIXTURE_OPTIONS);
  const { devices, timeout, ...forOpen } = options;
  if (timeout !== undefined) checkRange('timeout', timeout, 1, LONGEST_TIMER_MS);
  if (devices === undefined) return new Fixture(await openDevices(forOpen), true, timeout);
  if (!Array.isArray(devices) || devices.length !== 2 || !devices.every((device) => device instanceof Device)) {
    throw invalid('devices must be an array of two open devices, which may be the same');
  }
  const [stray] = Object.keys(withoutUndefined(forOpen));
  if (stray) throw invalid(`the devices are open already, so ${stray} cannot apply to them`);
  return new Fixture(devices, false, timeout);
}

export type OpenPair<Type extends QpType> = Pair<Type> &
  Pick<Fixture, 'needs' | 'close'> &
  Disposable &
  AsyncDisposable;

/** A connected pair with a fixture of its own. */
export async function openPair<Type extends QpType>(
  type: Type,
  options: FixtureOptions & PairOptions<Type> = {},
): Promise<OpenPair<Type>> {
  checkOptions('openPair', options, [...FIXTURE_OPTIONS, ...PAIR_OPTIONS]);
  const pick = (names: string[]): object =>
    Object.fromEntries(Object.entries(options).filter(([name]) => names.includes(name)));
  const fixture = await openFixture(pick(FIXTURE_OPTIONS));
  const close = (): void => fixture.close();
  try {
    return Object.assign(fixture.pair(type, pick(PAIR_OPTIONS)), {
      needs: (...features: Feature[]) => fixture.needs(...features),
      close,
      [Symbol.dispose]: close,
      [Symbol.asyncDispose]: async () => close(),
    });
  } catch (error) {
    close();
    throw error;
  }
}
