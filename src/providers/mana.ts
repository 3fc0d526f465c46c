import { ManaDriver } from '../adapters/mana/driver.js';
import type { Provider } from '../model/provider.js';
import { EmbeddedNic } from './embedded.js';
import type { NicOptions } from './nic-options.js';

export async function openMana(options: NicOptions): Promise<Provider> {
  return new ManaDriver(new EmbeddedNic(options));
}
