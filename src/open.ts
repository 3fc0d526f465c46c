import type { SoftOptions } from './adapters/rxe/provider.js';
import { checkChoice, invalid } from './model/errors.js';
import type { Provider } from './model/provider.js';
import { NIC_OPTIONS } from './providers/nic-options.js';
import { checkOptions } from './verbs/arguments.js';
import { Device } from './verbs/device.js';

export interface OpenOptions extends SoftOptions {
  /** Who drives the device. By default `'system'` if a `device` is named, and else `'soft'`, the software NIC. */
  readonly provider?: ProviderName;
  /**
   * A device of the machine's libibverbs, such as `'mlx5_0'`; by default, the system provider takes the first. For
   * `'virtio'`, the socket of a `verbwire virtio` or, in a guest, a PCI address.
   */
  readonly device?: string;
}

export type ProviderName = 'soft' | 'system' | 'mana' | 'virtio';

interface Choice {
  /** The options that apply to it. */
  readonly takes: readonly string[];
  /** Imports its code only now, so that no program pays for a provider that it does not use. */
  start(options: OpenOptions): Promise<Provider>;
}

const PROVIDERS: Record<ProviderName, Choice> = {
  soft: {
    takes: ['thread', ...NIC_OPTIONS],
    start: async (options) => (await import('./adapters/rxe/provider.js')).openSoft(options),
  },
  system: {
    takes: ['device'],
    start: async (options) => (await import('./providers/system/provider.js')).openSystem(options),
  },
  mana: {
    takes: NIC_OPTIONS,
    start: async (options) => (await import('./adapters/mana/provider.js')).openMana(options),
  },
  virtio: {
    takes: ['device', ...NIC_OPTIONS],
    start: async (options) => (await import('./adapters/virtio/provider.js')).openVirtio(options),
  },
};

export const PROVIDER_NAMES = Object.keys(PROVIDERS) as ProviderName[];
export const OPEN_OPTIONS = ['provider', ...new Set(Object.values(PROVIDERS).flatMap(({ takes }) => takes))];

/** Opens a device. If the one that was asked for cannot be had, it fails: it never takes another. */
export async function open(options: OpenOptions = {}): Promise<Device> {
  checkOptions('open', options, OPEN_OPTIONS);
  const { provider = options.device === undefined ? 'soft' : 'system', ...rest } = options;
  const { takes, start } = PROVIDERS[checkChoice('provider', provider, PROVIDER_NAMES)];
  const given = Object.entries(rest).filter(([, value]) => value !== undefined);
  const stray = given.find(([name]) => !takes.includes(name));
  if (stray) throw invalid(`the ${provider} provider has no option "${stray[0]}"; it takes ${takes.join(', ')}`);
  return new Device(await start(Object.fromEntries(given)));
}
