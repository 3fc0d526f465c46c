import { LatchAt } from '../../../host/shim-protocol.js';
import { CommandCode, type Handler } from '../../../host/uverbs/command.js';
import { checkRoom } from '../../../host/uverbs/context-file.js';
import { bitsAt } from '../../../host/uverbs/device-commands.js';
import type { Family } from '../../../host/uverbs/family.js';
import { Access } from '../../../model/codes.js';
import { MANA_LIMITS, unsupportedByMana } from '../device.js';
import { ManaContext } from './context.js';
import { MANA_FLUSHING } from './flushing.js';
import { warnOfOldLibrary } from './library.js';

const refuse =
  (what: string): Handler =>
  () => {
    throw unsupportedByMana(what);
  };

/** Microsoft's number, and that of MANA's virtual function. */
const PCI = { vendor: 0x1414, device: 0x00ba };

export const MANA: Family = {
  node: 'uverbs2',
  deviceName: 'mana_0',
  providerAbi: 1,
  // libmana matches a device only by this, which it gets from netlink.
  driverId: 20,
  driver: 'mana',
  pci: PCI,
  device: {
    vendor_id: PCI.vendor,
    vendor_part_id: PCI.device,
    max_cqe: MANA_LIMITS.maxCqSize,
    atomic_cap: 0,
    max_mw: 0,
    max_ah: 0,
    max_srq: 0,
    max_srq_wr: 0,
    max_srq_sge: 0,
    max_mcast_grp: 0,
    max_mcast_qp_attach: 0,
    max_total_mcast_qp_attach: 0,
  },
  capabilities: bitsAt({ systemImageGuid: 11, rnrNak: 12 }),
  regionAccess: Access.LocalWrite | Access.RemoteWrite | Access.RemoteRead,
  commands: {
    // The provider can make a window, but cannot bind one.
    [CommandCode.AllocateWindow]: refuse('memory windows'),
    [CommandCode.CreateAddressHandle]: refuse('address handles'),
    [CommandCode.Extended + CommandCode.CreateCq]: refuse('extended completion queues'),
  },
  flushing: MANA_FLUSHING,
  open(init) {
    warnOfOldLibrary(init.opener);
    checkRoom(LatchAt.End);
    return new ManaContext(init);
  },
};
