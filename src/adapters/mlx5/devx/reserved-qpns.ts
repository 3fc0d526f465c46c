/** A reserved number is one that no queue pair gets. Users of DC give one to each connection of the connection manager. */
import type { Nic } from '../../../nic/nic.js';
import { Quota, Resource } from '../../../nic/resources.js';
import { GENERAL_OBJECT } from './abi.js';
import { creatingGeneral } from './command.js';
import { FirmwareObject } from './objects.js';

export const RESERVED_QPN = 0x2c;
export const MAX_RESERVED_QPNS = 65_536;

const quotas = new WeakMap<Nic, Quota>();

class ReservedQpn extends Resource {
  readonly number: number;

  constructor(private readonly nic: Nic) {
    const quota = quotas.get(nic) ?? new Quota('reserved queue pair numbers', MAX_RESERVED_QPNS);
    super(quota);
    quotas.set(nic, quota);
    this.number = nic.queuePairs.reserve();
  }

  override destroy(): void {
    super.destroy();
    this.nic.queuePairs.release(this.number);
  }
}

export const RESERVE_QPN = creatingGeneral(
  'CREATE_RESERVED_QPN',
  RESERVED_QPN,
  GENERAL_OBJECT,
  ({ context, input }) => {
    input.within('log_obj_range', 0, 0);
    const resource = new ReservedQpn(context.nic);
    return new FirmwareObject({ kind: 'other', number: resource.number, resource });
  },
);
