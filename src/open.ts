import { checkChoice, invalid } from './model/errors.js';
import type { Provider } from './model/provider.js';
import { NIC_OPTIONS, type NicOptions } from './providers/nic-options.js';
import type { SanitizeOptions } from './providers/sanitized.js';
import { checkOptions } from './verbs/arguments.js';
import { Device } from './verbs/device.js';

export interface OpenOptions extends NicOptions, SanitizeOptions {
  /** Where the software NIC runs. In a `'worker'`, it serves peers while this thread is busy. Default `'caller'`. */
  readonly thread?: 'caller' | 'worker';
  /** Who drives the device. By default `'system'` if a `device` is named, and else `'soft'`, the software NIC. */
  readonly provider?: ProviderName;
  /**
   * A device of the machine's libibverbs; by default, the system provider takes the first.
   * For `'virtio'`, the socket of a `verbwire virtio` or, in a guest, a PCI address.
   */
  readonly device?: string;
}

interface Choice {
  /** The options that apply to it. */
  readonly takes: readonly string[];
  /** Imports its code only now, so that no program pays for a provider that it does not use. */
  load(): Promise<(options: Omit<OpenOptions, 'provider'>) => Provider | Promise<Provider>>;
}

const choice = (takes: Choice['takes'], load: Choice['load']): Choice => ({ takes, load });

const SANITIZED_NIC = [...NIC_OPTIONS, 'sanitize', 'suppress'];

const PROVIDERS = {
  soft: choice(['thread', ...SANITIZED_NIC], async () => (await import('./adapters/rxe/provider.js')).openSoft),
  system: choice(['device'], async () => (await import('./providers/system/provider.js')).openSystem),
  mana: choice(SANITIZED_NIC, async () => (await import('./adapters/mana/provider.js')).openMana),
  virtio: choice(['device', ...NIC_OPTIONS], async () => (await import('./adapters/virtio/provider.js')).openVirtio),
};

export type ProviderName = keyof typeof PROVIDERS;

export const PROVIDER_NAMES = Object.keys(PROVIDERS) as ProviderName[];
export const OPEN_OPTIONS = ['provider', ...new Set(Object.values(PROVIDERS).flatMap(({ takes }) => takes))];

/**
 * Opens a device, as `ibv_get_device_list` and `ibv_open_device` do. With no options it starts a software NIC on a free
 * loopback address. If the one that was asked for cannot be had, it fails: it never takes another.
 */
export async function open(options: OpenOptions = {}): Promise<Device> {
  checkOptions('open', options, OPEN_OPTIONS);
  const { provider = options.device === undefined ? 'soft' : 'system', ...rest } = options;
  const { takes, load } = PROVIDERS[checkChoice('provider', provider as ProviderName, PROVIDER_NAMES)];
  const given = Object.entries(rest).filter(([, value]) => value !== undefined);
  const stray = given.find(([name]) => !takes.includes(name));
  if (stray) throw invalid(`the ${provider} provider has no option "${stray[0]}"; it takes ${takes.join(', ')}`);
  const start = await load();
  return new Device(await start(Object.fromEntries(given)));
}
