import type { Device } from '../verbs/device.js';
import type { ProtectionDomain } from '../verbs/protection-domain.js';

/**
 * The NICs for calls without a `device`, one for each address. Each closes with the last listener, connection or
 * region in its domain.
 */
export class DefaultDevices {
  private readonly opened = new Map<string | undefined, Promise<ProtectionDomain>>();

  constructor(private readonly open: (address: string | undefined) => Promise<Device>) {}

  /** `make` must put something into the domain before it returns. No address means a free loopback address. */
  async use<T>(address: string | undefined, make: (pd: ProtectionDomain) => T): Promise<T> {
    for (;;) {
      const opening = this.opened.get(address) ?? this.start(address);
      const pd = await opening;
      if (pd.closed) {
        this.forget(opening);
        continue;
      }
      try {
        return make(pd);
      } finally {
        pd.noteIfUnused();
      }
    }
  }

  private start(address: string | undefined): Promise<ProtectionDomain> {
    const opening: Promise<ProtectionDomain> = this.open(address).then((device) => {
      this.opened.set(device.address, opening);
      device.sharedPd.onUnused = () => {
        this.forget(opening);
        device.close();
      };
      return device.sharedPd;
    });
    opening.catch(() => this.forget(opening));
    this.opened.set(address, opening);
    return opening;
  }

  private forget(opening: Promise<ProtectionDomain>): void {
    for (const [address, other] of this.opened) if (other === opening) this.opened.delete(address);
  }
}
