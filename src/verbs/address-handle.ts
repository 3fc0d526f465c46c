import type { Path } from '../model/attributes.js';
import type { Device } from './device.js';
import type { ProtectionDomain } from './protection-domain.js';
import { Resource } from './resource.js';

/** The path to a host or a multicast group, for datagrams: an `ibv_ah`. */
export class AddressHandle extends Resource {
  /** Where it leads, as an IP address. */
  readonly gid: string;
  /** @internal */
  readonly number: number;
  /** @internal */
  readonly device: Device;

  /** @internal */
  constructor(pd: ProtectionDomain, path: Path) {
    const provider = pd.provider.createAddressHandle(path);
    super('address handle', provider, [pd]);
    this.gid = path.gid.toString();
    this.number = provider.number;
    this.device = pd.device;
  }
}
