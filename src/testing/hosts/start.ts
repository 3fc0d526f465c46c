import { randomInt } from 'node:crypto';
import { planHosts } from '../../model/cluster.js';
import { type NicOptions, RUN_OPTIONS, warn } from '../../providers/nic-options.js';
import { checkOptions } from '../../verbs/arguments.js';
import type { Faults } from '../../verbs/faults.js';
import { faultsOf } from './faults.js';
import { Host } from './host.js';
import { Session } from './session.js';

/** What the flags of `verbwire run` do. `explain` also gets what verbwire warns of, and how often each rule fired. */
interface HostOptions extends Omit<NicOptions, 'address'> {
  /** The device that programs see, as `--adapter` names it. Default `rxe`. */
  readonly adapter?: string;
}

export interface StartNicOptions extends HostOptions {
  /** One for each NIC. By default a loopback address that no other test has. */
  readonly address?: string | readonly string[];
}

export interface StartClusterOptions extends HostOptions {
  readonly hosts: number;
  /** Of each host. Default 1. */
  readonly nics?: number;
}

const HOST_OPTIONS = [...RUN_OPTIONS, 'link', 'adapter'];

/** This machine, with NICs of the test's own. */
export class StartedNic extends Host implements AsyncDisposable {
  /** Adds and lifts fault rules, as `verbwire fault` does. */
  readonly faults: Faults = faultsOf(this);

  /** Kills the programs that still run, and completes the capture. */
  close(): Promise<void> {
    return this.session.close();
  }

  /** As `close`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Hosts on a private network, as `verbwire cluster` makes them. */
export class Cluster implements AsyncDisposable {
  /** Adds and lifts fault rules on all hosts, as `verbwire fault` does. */
  readonly faults: Faults;

  /** @internal */
  constructor(
    private readonly session: Session,
    /** `host1` is the first. */
    readonly hosts: readonly Host[],
  ) {
    this.faults = faultsOf(hosts[0]);
  }

  /** Kills the programs that still run, completes the capture and removes the hosts. */
  close(): Promise<void> {
    return this.session.close();
  }

  /** As `close`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** The command checks the values. */
function openSession(name: string, { faults = [], explain = false, ...rest }: HostOptions): Promise<Session> {
  const flags = Object.entries({ ...rest, fault: faults, explain: Boolean(explain) }).flatMap(([flag, values]) =>
    [values ?? []].flat().flatMap((value) => (value === false ? [] : `--${flag}${value === true ? '' : `=${value}`}`)),
  );
  return Session.open([name, ...flags], typeof explain === 'function' ? explain : warn);
}

/** Gives stock programs one NIC or several, as `verbwire run` does, until it is closed. */
export async function startNic(options: StartNicOptions = {}): Promise<StartedNic> {
  checkOptions('startNic', options, [...HOST_OPTIONS, 'address']);
  const { address = `127.${randomInt(1, 255)}.${randomInt(1, 255)}.${randomInt(1, 255)}` } = options;
  const addresses = [address].flat();
  return new StartedNic(await openSession('run', { ...options, address: addresses } as HostOptions), addresses);
}

/** Starts hosts for stock programs, as `verbwire cluster` does. They last until the cluster is closed. */
export async function startCluster(options: StartClusterOptions): Promise<Cluster> {
  checkOptions('startCluster', options, [...HOST_OPTIONS, 'hosts', 'nics']);
  const session = await openSession('cluster', options);
  const hosts = planHosts({ hosts: options.hosts, nics: options.nics ?? 1 });
  return new Cluster(
    session,
    hosts.map(({ name, addresses }) => new Host(session, addresses.map(String), name)),
  );
}
