import { checkChoice } from '../../model/errors.js';
import type { Provider } from '../../model/provider.js';
import type { NicOptions } from '../../providers/nic-options.js';

export interface SoftOptions extends NicOptions {
  /** Where the software NIC runs. In a `'worker'`, it serves peers while this thread is busy. Default `'caller'`. */
  readonly thread?: 'caller' | 'worker';
}

export async function openSoft({ thread = 'caller', ...options }: SoftOptions): Promise<Provider> {
  if (checkChoice('thread', thread, ['caller', 'worker']) === 'worker') {
    return (await import('./worker/provider.js')).openInWorker(options);
  }
  const [{ RxeDriver }, { EmbeddedNic }] = await Promise.all([
    import('./driver.js'),
    import('../../providers/embedded.js'),
  ]);
  return new RxeDriver(new EmbeddedNic(options));
}
