import { checkChoice } from '../../model/errors.js';
import type { Provider } from '../../model/provider.js';
import type { NicOptions } from '../../providers/nic-options.js';

interface SoftOptions extends NicOptions {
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
