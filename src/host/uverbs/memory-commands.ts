import { Access } from '../../model/codes.js';
import { checkChoice, invalid } from '../../model/errors.js';
import { checkRegionAccess } from '../../nic/regions.js';
import { PAGE_BYTES } from '../../os/memory.js';
import {
  ALLOCATE_WINDOW,
  ALLOCATED_WINDOW,
  CREATE_ADDRESS_HANDLE,
  HANDLE,
  REGISTER_REGION,
  REGISTERED_REGION,
  RESPONSE_ONLY,
} from './abi.js';
import { decodePath } from './attributes.js';
import { CommandCode, type Handlers } from './command.js';
import { LARGEST_REGION } from './device-commands.js';

/** Hints, such as relaxed ordering, that a device is free to ignore. */
const OPTIONAL_ACCESS = 0x3ff00000;

/** With on-demand paging and address 0, this length registers the whole address space. */
const IMPLICIT_LENGTH = 2n ** 64n - 1n;

/** Protection domains, and the regions, windows and address handles in them. */
export const MEMORY_COMMANDS: Handlers = {
  [CommandCode.AllocatePd]({ nic, run, pds }, command) {
    command.read(RESPONSE_ONLY, HANDLE);
    command.respond(HANDLE, { handle: pds.add(nic.createPd(run)) });
  },

  [CommandCode.DeallocatePd]({ pds }, command) {
    pds.destroy(command.read(HANDLE).handle);
  },

  [CommandCode.RegisterRegion]({ nic, pds, regions }, command) {
    const {
      start,
      length: wanted,
      hca_va: iova,
      pd_handle,
      access_flags,
    } = command.read(REGISTER_REGION, REGISTERED_REGION);
    const { memory } = command.call.client;
    const access = access_flags & ~OPTIONAL_ACCESS;
    const isOnDemand = (access & Access.OnDemand) !== 0;
    const length = isOnDemand && start === 0 && wanted === IMPLICIT_LENGTH ? LARGEST_REGION : Number(wanted);
    checkRegionAccess(access);
    if (length === 0 || start + length > LARGEST_REGION)
      throw invalid('the region is empty, or lies outside any address space');
    if (Number(iova % BigInt(PAGE_BYTES)) !== start % PAGE_BYTES)
      throw invalid('the iova lies elsewhere in its page than the address');
    if (!isOnDemand) memory.checkMapped(start, length, (access & (Access.LocalWrite | Access.BindWindow)) !== 0);
    const region = nic.createRegion(pds.get(pd_handle), {
      space: memory,
      segments: [{ address: start, length }],
      iova,
      access,
    });
    command.respond(REGISTERED_REGION, { mr_handle: regions.add(region), lkey: region.lkey, rkey: region.key });
  },

  [CommandCode.DeregisterRegion]({ regions }, command) {
    regions.destroy(command.read(HANDLE).handle);
  },

  [CommandCode.AllocateWindow]({ nic, pds, windows }, command) {
    const { pd_handle, mw_type } = command.read(ALLOCATE_WINDOW, ALLOCATED_WINDOW);
    const window = nic.createWindow(pds.get(pd_handle), checkChoice('the type of a window', mw_type, [1, 2] as const));
    command.respond(ALLOCATED_WINDOW, { mw_handle: windows.add(window), rkey: window.key });
  },

  [CommandCode.DeallocateWindow]({ windows }, command) {
    windows.destroy(command.read(HANDLE).handle);
  },

  [CommandCode.CreateAddressHandle](context, command) {
    const { nic, pds, addressHandles } = context;
    const { pd_handle, attr } = command.read(CREATE_ADDRESS_HANDLE, HANDLE);
    const created = nic.createAddressHandle(pds.get(pd_handle), decodePath({ ...attr, ...attr.grh }));
    command.providerResponse = context.describeAddressHandle?.(created);
    command.respond(HANDLE, { handle: addressHandles.add(created) });
  },

  [CommandCode.DestroyAddressHandle]({ addressHandles }, command) {
    addressHandles.destroy(command.read(HANDLE).handle);
  },
};
