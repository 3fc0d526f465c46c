/** Regions and windows. A region holds guest-physical addresses, and the guest's memory translates them. */
import { checkChoice, checkRange, invalid, VerbsError } from '../../../model/errors.js';
import type { Mapping, Remapping, Segment } from '../../../model/mapping.js';
import { hex } from '../../../model/text.js';
import { addressOf } from '../../../os/memory.js';
import { PAGE, type Request, type Response } from '../layout.js';
import { MAX_FAST_PAGES, MAX_PAGES } from '../limits.js';
import { Buffers } from './chain.js';
import type { Guest, Handlers, Trailer } from './guest.js';
import { GUEST_ADDRESS_LIMIT } from './guest-memory.js';

const ENTRY_BYTES = 8;

/** The list is at the guest-physical address `at`, or follows the request if that is 0. */
function readPageList({ memory }: Guest, at: bigint, count: number, trailer: Trailer): BigUint64Array {
  const list = new BigUint64Array(count);
  const { buffers, offset } = at === 0n ? trailer : { buffers: new Buffers(), offset: 0 };
  const isFound = at === 0n || buffers.add(memory, Number(at), count * ENTRY_BYTES);
  if (isFound && buffers.read(offset, addressOf(list), count * ENTRY_BYTES)) return list;
  const place = at === 0n ? 'does not follow the request' : `at ${hex(at)} is not in the guest's RAM`;
  throw new VerbsError('EFAULT', `the list of ${count} pages ${place}`);
}

/** `length` bytes from `skip` bytes into the first page. Pages that follow each other make one segment. */
function segmentsOf({ memory }: Guest, pages: BigUint64Array, skip: number, length: number): Segment[] {
  const segments: { address: number; length: number }[] = [];
  for (let index = 0, left = length; left > 0; index++) {
    const page = Number(pages[index]);
    if (page % PAGE !== 0 || !memory.translate(page, PAGE, undefined)) {
      throw new VerbsError(
        'EFAULT',
        `entry ${index} of the list, ${hex(pages[index])}, is not a page of the guest's RAM`,
      );
    }
    const address = index === 0 ? page + skip : page;
    const taken = Math.min(left, page + PAGE - address);
    const last = segments.at(-1);
    if (last && last.address + last.length === address) last.length += taken;
    else segments.push({ address, length: taken });
    left -= taken;
  }
  return segments;
}

const offsetInPage = (start: bigint): number => Number(start % BigInt(PAGE));

/** Returns how many pages the range touches. */
function checkExtent({ limits }: Guest, start: bigint, iova: bigint, length: bigint, npages: number): number {
  checkRange('the length of a region', Number(length), 1, limits.maxMrSize);
  if (iova + length > 2n ** 64n) throw invalid('the region would end past 2^64');
  const needed = Math.ceil((offsetInPage(start) + Number(length)) / PAGE);
  if (needed > npages) throw invalid(`${length} bytes from ${hex(start)} need ${needed} pages, not ${npages}`);
  return needed;
}

/** With no mapping it is a fast region, for which `segments` are kept free. */
function addRegion(guest: Guest, pdn: number, mapping: Mapping | undefined, segments: number): Response<'CREATE_MR'> {
  const { nic, pds, regions } = guest;
  regions.checkRoom();
  if (guest.segments + segments > MAX_PAGES) {
    throw new VerbsError('ENOMEM', `a guest's regions can have ${MAX_PAGES} separate runs of pages in all`);
  }
  const region = nic.createRegion(pds.get(pdn).pd, mapping);
  guest.segments += segments;
  const destroy = (): void => {
    region.destroy();
    guest.segments -= segments;
  };
  return {
    mrn: regions.add({ region, maxPages: mapping ? 0 : segments, destroy }),
    lkey: region.lkey,
    rkey: region.key,
  };
}

function registerUserRegion(
  guest: Guest,
  request: Request<'REG_USER_MR_EX'>,
  trailer: Trailer,
): Response<'REG_USER_MR'> {
  const { start, iova, length, npages } = request;
  checkRange('npages', npages, 1, MAX_PAGES + 1);
  const pages = readPageList(guest, request.pages, checkExtent(guest, start, iova, length, npages), trailer);
  const segments = segmentsOf(guest, pages, offsetInPage(start), Number(length));
  const mapping = { space: guest.memory, segments, iova, access: request.access_flags };
  return addRegion(guest, request.pdn, mapping, segments.length);
}

/** Without a length, the region runs to the end of its last page. */
function prepareFastRegion(
  guest: Guest,
  request: Request<'MAP_MR_SG'> & { length?: bigint },
  trailer: Trailer,
): Response<'MAP_MR_SG'> {
  const { start } = request;
  const entry = guest.regions.get(request.mrn);
  if (!entry.region.isFast) throw invalid('only a region from CREATE_MR can be mapped');
  const offered = Math.min(checkRange('npages', request.npages, 1, MAX_FAST_PAGES), entry.maxPages);
  const length = request.length ?? BigInt(offered * PAGE - offsetInPage(start));
  const npages = checkExtent(guest, start, start, length, offered);
  const pages = readPageList(guest, request.pages, npages, trailer);
  entry.prepared = { segments: segmentsOf(guest, pages, offsetInPage(start), Number(length)), iova: start };
  return { npages };
}

/** Undefined unless `key` is one of the keys of a region that has its pages. */
export function findMapping(
  { regions, memory }: Guest,
  mrn: number,
  key: number,
  access: number,
): Remapping | undefined {
  const entry = regions.objects.get(mrn);
  if (!entry?.prepared || (entry.region.key ^ key) >>> 8 !== 0) return undefined;
  return { ...entry.prepared, space: memory, key, access, replaces: false };
}

export const MEMORY_COMMANDS: Handlers = {
  GET_DMA_MR(guest, { pdn, access_flags }) {
    const segments = [{ address: 0, length: GUEST_ADDRESS_LIMIT }];
    return addRegion(guest, pdn, { space: guest.memory, segments, iova: 0n, access: access_flags }, segments.length);
  },

  CREATE_MR: (guest, { pdn, max_num_sg }) =>
    addRegion(guest, pdn, undefined, checkRange('max_num_sg', max_num_sg, 1, MAX_FAST_PAGES)),

  MAP_MR_SG: prepareFastRegion,
  MAP_MR_SG_EX: prepareFastRegion,
  REG_USER_MR: (guest, request, trailer) => registerUserRegion(guest, { ...request, iova: request.start }, trailer),
  REG_USER_MR_EX: registerUserRegion,

  DEREG_MR({ regions }, { mrn }) {
    regions.destroy(mrn);
    return {};
  },

  ALLOC_MW({ nic, pds, windows }, { pdn, type }) {
    windows.checkRoom();
    const window = nic.createWindow(pds.get(pdn).pd, checkChoice('the type of a window', type, [1, 2] as const));
    return { mwn: windows.add(window), rkey: window.key };
  },

  DEALLOC_MW({ windows }, { mwn }) {
    windows.destroy(mwn);
    return {};
  },
};
