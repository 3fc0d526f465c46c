import type { Provider } from '../../model/provider.js';
import { EmbeddedNic } from '../../providers/embedded.js';
import type { NicOptions } from '../../providers/nic-options.js';
import { ManaDriver } from './driver.js';

export async function openMana(options: NicOptions): Promise<Provider> {
  return new ManaDriver(new EmbeddedNic(options));
}
