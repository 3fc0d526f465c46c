import { Access } from '../../model/codes.js';
import { checkChoice, checkRange, invalid } from '../../model/errors.js';
import { describeAccess, hex } from '../../model/text.js';
import { lockedBy, MemoryLock } from '../../nic/memory/lock.js';
import { checkRegionAccess, type RegionRequest } from '../../nic/memory/regions.js';
import { PAGE_BYTES } from '../../os/memory.js';
import type { ValuesOf } from '../../os/struct.js';
import type { ProcessMemory } from '../process-memory.js';
import {
  ALLOCATE_WINDOW,
  ALLOCATED_WINDOW,
  CREATE_ADDRESS_HANDLE,
  HANDLE,
  REGISTER_REGION,
  REGISTERED_REGION,
  REREGISTER_REGION,
  REREGISTERED_REGION,
  RESPONSE_ONLY,
} from './abi.js';
import { decodePath } from './attributes.js';
import { CommandCode, type Handlers, unsupported } from './command.js';
import { FLUSHES, LARGEST_REGION } from './device-commands.js';
import type { Family } from './family.js';
import { awaitPath } from './resolution.js';

/** Hints, such as relaxed ordering, that a device is free to ignore. */
export const OPTIONAL_ACCESS = 0x3ff00000;

/** With on-demand paging and address 0, this length registers the whole address space. */
const IMPLICIT_LENGTH = 2n ** 64n - 1n;

/** Linux counts the pages that it pins in 32 bits. */
const LARGEST_PINNED = 2 ** 32 * PAGE_BYTES;

const enum Change {
  Memory = 1,
  Domain = 2,
  Access = 4,
  Any = 7,
}

export type Registration = Pick<ValuesOf<typeof REGISTER_REGION>, 'start' | 'length' | 'hca_va' | 'access_flags'>;

function checkAccess({ capabilities, extendedDevice, regionAccess = -1 }: Family, access: number): void {
  checkRegionAccess(access);
  if (access & Access.OnDemand && !extendedDevice?.odp_caps) throw unsupported('on-demand paging');
  if (access & Access.FlushGlobal && !(capabilities & FLUSHES)) throw unsupported('flush');
  const refused = access & ~regionAccess;
  if (refused) throw invalid(`the device's regions cannot have ${describeAccess(refused) || hex(refused)} access`);
}

function mappingOf(family: Family, memory: ProcessMemory, registration: Registration): RegionRequest {
  const { start, length: wanted, hca_va: iova, access_flags } = registration;
  const access = access_flags & ~OPTIONAL_ACCESS;
  const isOnDemand = (access & Access.OnDemand) !== 0;
  const length = isOnDemand && start === 0 && wanted === IMPLICIT_LENGTH ? LARGEST_REGION : Number(wanted);
  checkAccess(family, access);
  if (Number(iova % BigInt(PAGE_BYTES)) !== start % PAGE_BYTES)
    throw invalid('the iova lies elsewhere in its page than the address');
  // Linux refuses a region that touches no page. An empty one touches the page that it lies within.
  if (length === 0 && (!family.isSoftware || start % PAGE_BYTES === 0))
    throw invalid(`the region is empty${family.isSoftware ? ', and at the edge of a page' : ''}`);
  if (isOnDemand ? start + length > LARGEST_REGION : length >= LARGEST_PINNED || start + length >= 2 ** 64)
    throw invalid(`a region of ${wanted} bytes is too large, or leaves the address space`);
  if (!isOnDemand) memory.checkMapped(start, length || 1, (access & (Access.LocalWrite | Access.BindWindow)) !== 0);
  const space = isOnDemand ? memory.onDemand : memory;
  const pinned = isOnDemand ? undefined : memory.checks?.pin(start, length);
  return { space, segments: [{ address: start, length }], pinned, iova, access, hasShortKey: family.hasShortKeys };
}

/** Protection domains, and the regions, windows and address handles in them. */
export const MEMORY_COMMANDS: Handlers = {
  [CommandCode.AllocatePd](context, command) {
    command.read(RESPONSE_ONLY, HANDLE);
    const handle = context.pds.add(context.nic.createPd(context.run));
    command.providerResponse = context.describePd?.(handle);
    command.respond(HANDLE, { handle });
  },

  [CommandCode.DeallocatePd]({ pds }, command) {
    pds.destroy(command.read(HANDLE).handle);
  },

  [CommandCode.RegisterRegion]({ nic, family, pds, regions, registrations }, command) {
    const request = command.read(REGISTER_REGION, REGISTERED_REGION);
    const region = nic.createRegion(pds.get(request.pd_handle), mappingOf(family, command.call.client.memory, request));
    registrations.set(region, request);
    command.respond(REGISTERED_REGION, { mr_handle: regions.add(region), lkey: region.lkey, rkey: region.key });
  },

  [CommandCode.ReregisterRegion]({ run, family, pds, regions, registrations }, command) {
    const request = command.read(REREGISTER_REGION, REREGISTERED_REGION);
    const flags = checkRange('the flags', request.flags, 1, Change.Any);
    const region = regions.get(request.mr_handle);
    const before = registrations.get(region);
    if (!before) throw unsupported('way to register device memory again');
    const { access_flags } = flags & Change.Access ? request : before;
    const after = { ...(flags & Change.Memory ? request : before), access_flags };
    const mapping = mappingOf(family, command.call.client.memory, after);
    const lock = flags & Change.Memory ? new MemoryLock(run, lockedBy(mapping)) : undefined;
    region.remap(mapping, flags & Change.Domain ? pds.get(request.pd_handle) : region.pd);
    lock?.holdFor(region);
    registrations.set(region, after);
    command.respond(REREGISTERED_REGION, { lkey: region.lkey, rkey: region.key });
  },

  [CommandCode.DeregisterRegion]({ family, regions }, command) {
    const { handle } = command.read(HANDLE);
    if (family.isSoftware && regions.get(handle).users > 0) throw invalid('a window is bound to the region');
    regions.destroy(handle);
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
    const pd = pds.get(pd_handle);
    const path = decodePath({ ...attr, ...attr.grh });
    awaitPath(context, command.call, path);
    const created = nic.createAddressHandle(pd, path);
    command.providerResponse = context.describeAddressHandle?.(created);
    command.respond(HANDLE, { handle: addressHandles.add(created) });
  },

  [CommandCode.DestroyAddressHandle]({ addressHandles }, command) {
    addressHandles.destroy(command.read(HANDLE).handle);
  },
};
