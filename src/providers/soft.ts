import { RxeDriver } from '../adapters/rxe/driver.js';
import type { Provider } from '../model/provider.js';
import { EmbeddedNic } from './embedded.js';
import type { NicOptions } from './nic-options.js';

export async function openSoft(options: NicOptions): Promise<Provider> {
  return new RxeDriver(new EmbeddedNic(options));
}
