import type { Mtu, PortAttributes } from '../model/attributes.js';
import { printable } from '../model/text.js';
import { PROVIDER_NAMES, type ProviderName } from '../open.js';
import { Context, deviceNames } from '../providers/system/context.js';
import { table, warn } from './output.js';

/** A software NIC does not exist until it is opened, so it has only a provider. */
interface Listing {
  readonly provider: ProviderName;
  readonly device: string | null;
  readonly network: Context['network'];
  readonly state: PortAttributes['state'] | null;
  readonly mtu: Mtu | null;
  readonly addresses: readonly string[];
}

function describe(device: string): Listing {
  const context = new Context(device);
  try {
    const { state, mtu } = context.port();
    const addresses = context.gids().flatMap((gid) => gid?.toString() ?? []);
    return { provider: 'system', device, network: context.network, state, mtu, addresses };
  } finally {
    context.close();
  }
}

/** One device that cannot be opened, or a missing library, hides no other device. */
function survey(): { devices: Listing[]; problems: string[] } {
  const problems: string[] = [];
  const attempt = <T>(subject: string, find: () => T[]): T[] => {
    try {
      return find();
    } catch (error) {
      problems.push(`${subject}: ${(error as Error).message}`);
      return [];
    }
  };
  const software = PROVIDER_NAMES.filter((provider) => provider !== 'system').map(
    (provider): Listing => ({ provider, device: null, network: 'RoCE', state: null, mtu: null, addresses: [] }),
  );
  const found = attempt('system', deviceNames).flatMap((name) => attempt(name, () => [describe(name)]));
  return { devices: [...software, ...found], problems };
}

const rowOf = ({ provider, device, network, state, mtu, addresses }: Listing): string[] =>
  [provider, device ?? '(software NIC)', network, state ?? '-', String(mtu ?? '-'), addresses.join(' ') || '-'].map(
    printable,
  );

export function devices({ json }: { json?: boolean }): void {
  const result = survey();
  if (json) {
    console.log(JSON.stringify(result, null, 2));
    return;
  }
  const header = ['provider', 'device', 'network', 'state', 'mtu', 'addresses'];
  console.log(table([header, ...result.devices.map(rowOf)], header.length));
  for (const problem of result.problems) warn(problem);
  if (result.problems.length === 0 && result.devices.every(({ device }) => device === null)) {
    console.log('\nlibibverbs finds no device. `verbwire run -- COMMAND` gives a program one.');
  }
}
