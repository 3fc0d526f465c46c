import { checkChoice, invalid } from '../../model/errors.js';
import type { Provider } from '../../model/provider.js';
import type { NicOptions } from '../../providers/nic-options.js';
import type { SanitizeOptions } from '../../providers/sanitized.js';

interface SoftOptions extends NicOptions, SanitizeOptions {
  readonly thread?: 'caller' | 'worker';
}

export async function openSoft({ thread = 'caller', ...options }: SoftOptions): Promise<Provider> {
  if (checkChoice('thread', thread, ['caller', 'worker']) === 'worker') {
    if (options.sanitize || options.suppress)
      throw invalid("the sanitizer must see each post as it is made, so it needs thread: 'caller'");
    return (await import('./worker/provider.js')).openInWorker(options);
  }
  const [{ RxeDriver }, { EmbeddedNic }, { openSanitized }] = await Promise.all([
    import('./driver.js'),
    import('../../providers/embedded.js'),
    import('../../providers/sanitized.js'),
  ]);
  return openSanitized(options, () => new RxeDriver(new EmbeddedNic(options)));
}
