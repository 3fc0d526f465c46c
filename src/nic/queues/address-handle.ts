import type { NumberTable } from '../../model/collections.js';
import type { Gid } from '../../model/gid.js';
import type { Marking } from '../../model/marking.js';
import { type ProtectionDomain, type Quota, Resource } from '../resources.js';

export class AddressHandle extends Resource {
  readonly number: number;

  constructor(
    quota: Quota,
    readonly pd: ProtectionDomain,
    private readonly table: NumberTable<AddressHandle>,
    readonly destination: Gid,
    readonly marking: Marking,
  ) {
    super(quota, [pd]);
    this.number = table.add(this);
  }

  override destroy(): void {
    super.destroy();
    this.table.delete(this.number);
  }
}
