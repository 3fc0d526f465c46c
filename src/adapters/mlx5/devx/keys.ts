/** Protection domains and keys. A key lies over a umem (MTT), or lists other keys: of any sizes (KLM) or of one (KSM). */

import { Access } from '../../../model/codes.js';
import type { IndirectElement, Mapping } from '../../../model/mapping.js';
import { hex } from '../../../model/text.js';
import { MAX_INDIRECT_ELEMENTS, type Region } from '../../../nic/memory/regions.js';
import type { ProtectionDomain } from '../../../nic/resources.js';
import { presetKey } from '../key-entries.js';
import { DataAt, NUMBER_MASK } from '../layout.js';
import { SignatureKey } from '../signatures/key.js';
import { Psv } from '../signatures/psv.js';
import * as abi from './abi.js';
import { checkNumber, creating, type FirmwareCommand, querying, type Request } from './command.js';
import { encode, FirmwareRefusal, FirmwareStatus, type Mailbox } from './mailbox.js';
import { FirmwareObject } from './objects.js';
import { findRange, type Umem } from './umem.js';

const enum AccessMode {
  Mtt = 1,
  Klm = 2,
  Ksm = 3,
}

const [SMALLEST_PIECE, LARGEST_PIECE] = [12, 31];
const LARGEST_KEY = 2 ** 52;

type KeyField = keyof typeof abi.CREATE_KEY;
type KeyRequest = Request<KeyField>;

/** A domain's number is its handle. */
export const findPd = ({ context, input }: Request<'pd'>): ProtectionDomain =>
  input.find('pd', 'protection domain', (number) => context.pds.find(number));

function readAccess(input: Mailbox<KeyField>): number {
  if ((input.get('rw') || input.get('a')) && !input.get('lw'))
    throw input.refusal('lw', 'remote write or atomic access needs local write access too');
  return (
    (input.get('lw') && Access.LocalWrite) |
    (input.get('rw') && Access.RemoteWrite) |
    (input.get('rr') && Access.RemoteRead) |
    (input.get('a') && Access.RemoteAtomic)
  );
}

/** The command's list, cut off at the key's length. */
function readList(input: Mailbox<KeyField>, pieceBytes: number | undefined): IndirectElement[] {
  const { data } = input;
  const count = input.within('translations_octword_actual_size', 1, input.get('translations_octword_size'));
  const end = abi.KEY_LIST_AT + count * DataAt.End;
  if (data.length < end) {
    throw new FirmwareRefusal(FirmwareStatus.BadInputLength, `it has ${data.length} bytes, and its list needs ${end}`);
  }
  const elements: IndirectElement[] = [];
  let left = input.within('len', 1, LARGEST_KEY);
  for (let at = abi.KEY_LIST_AT; at < end && left > 0; at += DataAt.End) {
    const length = Math.min(left, pieceBytes ?? data.readUInt32BE(at + DataAt.Length));
    const [lkey, address] = [data.readInt32BE(at + DataAt.Key), data.readBigUInt64BE(at + DataAt.Address)];
    if (length > 0) elements.push({ lkey, address, length, stride: 0 });
    left -= length;
  }
  if (left > 0) throw input.refusal('len', `the list has ${left} bytes less`);
  return elements;
}

/** As on a card, an entry may reach beyond the key that it names, and a request fails only if it goes there. */
function mapList({ context, input }: KeyRequest, pd: ProtectionDomain, mode: AccessMode): Mapping {
  const pieceBytes =
    mode === AccessMode.Ksm ? 2 ** input.within('log_entity_size', SMALLEST_PIECE, LARGEST_PIECE) : undefined;
  const elements = readList(input, pieceBytes);
  let access = readAccess(input);
  for (const { lkey } of elements) {
    const region = context.nic.keys.findLocal(lkey);
    if (region?.pd !== pd) {
      const why = `the list has the mkey ${hex(lkey)}, which is no lkey of this protection domain`;
      throw new FirmwareRefusal(FirmwareStatus.BadResource, why, 8 * abi.KEY_LIST_AT);
    }
    if (!(region.access & Access.LocalWrite)) access &= Access.RemoteRead;
  }
  return { elements, repeat: 1, mayOverhang: true, iova: input.big('start_addr'), access };
}

function mapUmem(request: KeyRequest, umems: Umem[]): Mapping {
  const { input } = request;
  const [access, length] = [readAccess(input), input.within('len', 1, LARGEST_KEY)];
  const { umem, address } = findRange(request, 'mkey_umem_id', 'mkey_umem_offset', length, input.get('lw') === 1);
  umems.push(umem);
  return {
    space: umem.space,
    segments: [{ address, length }],
    pinned: umem.pinned,
    iova: input.big('start_addr'),
    access,
  };
}

/** One that UMR entries can change. They keep what they do not name. */
function createChangeable({ context, input }: KeyRequest, pd: ProtectionDomain, mapping: Mapping | undefined): Region {
  const memory = mapping && 'elements' in mapping ? mapping : undefined;
  const settings = { memory, access: readAccess(input), iova: input.big('start_addr') };
  const region = context.nic.createRegion(pd);
  try {
    if (mapping) region.remap(mapping);
  } catch (error) {
    region.destroy();
    throw error;
  }
  presetKey(region, settings);
  return region;
}

function createKey(request: KeyRequest): FirmwareObject {
  const { context, input } = request;
  input.refuseAny({
    crypto_en: 'keys that encrypt',
    input_mkey_index: 'way to choose the index of a key',
    access_mode_4_2: 'such access mode',
    length64: 'keys of 2^64 bytes',
  });
  const pd = findPd(request);
  const mode = input.within('access_mode_1_0', AccessMode.Mtt, AccessMode.Ksm);
  const [isFree, isChangeable] = [input.get('free') === 1, input.get('umr_en') === 1];
  if (input.get('qpn') !== NUMBER_MASK) throw input.unsupported('qpn', 'keys for one queue pair alone');
  if (isFree && !isChangeable) throw input.refusal('umr_en', 'nothing could give a free key its memory');
  if (isChangeable && mode !== AccessMode.Klm)
    throw input.unsupported('umr_en', 'UMR entries but for keys in KLM mode');
  if (input.get('bsf_en') && !isChangeable) throw input.unsupported('bsf_en', 'signatures but those of UMR entries');
  if (mode !== AccessMode.Mtt) input.within('translations_octword_size', 0, MAX_INDIRECT_ELEMENTS);

  const umems: Umem[] = [];
  const map = (): Mapping => (mode === AccessMode.Mtt ? mapUmem(request, umems) : mapList(request, pd, mode));
  const region = isChangeable
    ? createChangeable(request, pd, isFree ? undefined : map())
    : context.nic.createRegion(pd, { ...map(), hasOneKey: true, locksNothing: true });
  region.takeLowByteOf(input.get('mkey_7_0'));
  const signed = input.get('bsf_en') ? new SignatureKey(context.nic.engine.dma.converters, region) : undefined;
  const table = context.regions;
  return new FirmwareObject({
    kind: 'key',
    number: region.key >>> 8,
    resource: region,
    table,
    handle: table.add(region),
    umems,
    onDestroyed: () => signed?.close(),
  });
}

function createPsv(request: Request<keyof typeof abi.CREATE_PSV>): FirmwareObject {
  if (request.input.get('num_psv') !== 1) throw request.input.unsupported('num_psv', 'way to make several at once');
  const resource = new Psv(request.context.nic.quotas.region, findPd(request));
  const { number } = resource;
  return new FirmwareObject({ kind: 'PSV', number, resource, answer: encode(abi.CREATED_PSV, { psv0_index: number }) });
}

export const KEY_COMMANDS: readonly FirmwareCommand[] = [
  creating('ALLOC_PD', 0x800, abi.COMMAND, ({ context: { nic, run, pds } }) => {
    const resource = nic.createPd(run);
    const handle = pds.add(resource);
    return new FirmwareObject({ kind: 'protection domain', number: handle, resource, table: pds, handle });
  }),

  creating('CREATE_PSV', 0x600, abi.CREATE_PSV, createPsv),

  creating('CREATE_MKEY', 0x200, abi.CREATE_KEY, createKey),

  querying('QUERY_MKEY', 0x201, 'key', abi.QUERY_KEY, ({ context, input, handle }) => {
    const { key, access, iova, length, layout, isFast, pd } = context.regions.get(handle);
    checkNumber(input, 'mkey_index', key >>> 8);
    const has = (right: Access): boolean => (access & right) !== 0;
    return encode(abi.KEY, {
      free: layout === undefined,
      umr_en: isFast,
      qpn: NUMBER_MASK,
      mkey_7_0: key & 0xff,
      lr: true,
      lw: has(Access.LocalWrite),
      rr: has(Access.RemoteRead),
      rw: has(Access.RemoteWrite),
      a: has(Access.RemoteAtomic),
      pd: context.numberOfPd(pd),
      start_addr: iova.toBigInt(),
      len: length,
    });
  }),
];
