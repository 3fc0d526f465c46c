import type { Provider } from '../../model/provider.js';
import { EmbeddedNic } from '../../providers/embedded.js';
import type { NicOptions } from '../../providers/nic-options.js';
import { openSanitized, type SanitizeOptions } from '../../providers/sanitized.js';
import { ManaDriver } from './driver.js';

export async function openMana(options: NicOptions & SanitizeOptions): Promise<Provider> {
  return openSanitized(options, () => new ManaDriver(new EmbeddedNic(options)));
}
