/**
 * A protection signature value (PSV) is where a card keeps the running state of a domain. Here a block's field follows
 * from the BSF alone, so a PSV has no state. Entries must still name one of their own protection domain.
 */
import { NumberTable } from '../../../model/collections.js';
import { type ProtectionDomain, type Quota, Resource } from '../../../nic/resources.js';
import { NUMBER_MASK } from '../layout.js';

const tables = new WeakMap<ProtectionDomain, NumberTable<Psv>>();

/** Returns what is wrong with the number in an entry's word, if anything is. */
export const checkPsv = (pd: ProtectionDomain, word: number): string | undefined =>
  tables.get(pd)?.get(word & NUMBER_MASK) ? undefined : `the protection domain has no PSV ${word & NUMBER_MASK}`;

export class Psv extends Resource {
  readonly number: number;
  private readonly table: NumberTable<Psv>;

  constructor(quota: Quota, pd: ProtectionDomain) {
    super(quota, [pd]);
    this.table = tables.get(pd) ?? new NumberTable(1, NUMBER_MASK);
    tables.set(pd, this.table);
    this.number = this.table.add(this);
  }

  override destroy(): void {
    super.destroy();
    this.table.delete(this.number);
  }
}
