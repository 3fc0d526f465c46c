/** mlx5 has one kind of entry for all that changes a key: binding a window, laying out an indirect key, invalidating. */

import { Access, Opcode } from '../../model/codes.js';
import type { IndirectElement, IndirectMemory, Layout } from '../../model/mapping.js';
import type { SendWork } from '../../model/work.js';
import { type Keyed, MemoryWindow, Region } from '../../nic/memory/regions.js';
import type { Nic } from '../../nic/nic.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import {
  ACCESS_CHANGE_SHIFT,
  DataAt,
  KEY_HAS_SIGNATURES,
  KEY_IS_FREE,
  KeyAccess,
  KeyContextAt,
  REPEAT_MARKER,
  RepeatAt,
  SEGMENT_BYTES,
  StrideAt,
  UmrAt,
  UmrChange,
  UmrFlag,
} from './layout.js';
import type { Signature } from './signatures/domains.js';
import { BsfAt, readSignature } from './signatures/format.js';
import { SignatureKey } from './signatures/key.js';

interface Settings {
  readonly memory: IndirectMemory | undefined;
  readonly access: number;
  readonly iova: bigint;
  readonly signature?: Signature;
}

const CUT_SHORT = 'the UMR entry is cut short, or its layout is not inline';

/** An entry changes only the fields in its mask, and a key keeps the others even while it is free. */
const settings = new WeakMap<Keyed, Settings>();
const INITIAL: Settings = { memory: undefined, access: 0, iova: 0n };

/** For a key that was made with more than `INITIAL`. */
export const presetKey = (key: Keyed, preset: Settings): void => void settings.set(key, preset);

const accessOf = (bits: number): number =>
  (bits & KeyAccess.LocalWrite ? Access.LocalWrite : 0) |
  (bits & KeyAccess.RemoteRead ? Access.RemoteRead : 0) |
  (bits & KeyAccess.RemoteWrite ? Access.RemoteWrite : 0) |
  (bits & KeyAccess.RemoteAtomic ? Access.RemoteAtomic : 0);

/** Reads from behind the control segment. Returns what is wrong with it, if anything is. */
export function readKeyChange(
  nic: Nic,
  pd: ProtectionDomain,
  view: DataView,
  at: number,
  end: number,
  into: SendWork,
): string | undefined {
  const named = nic.keys.findByIndex(into.immediate);
  const target = named?.pd === pd ? named : undefined;
  const context = at + UmrAt.End;
  const layout = context + KeyContextAt.End;
  const layoutEnd = layout + SEGMENT_BYTES * view.getUint16(at + UmrAt.LayoutSegments);
  if (layoutEnd > end || !(view.getUint8(at + UmrAt.Flags) & UmrFlag.Inline)) return CUT_SHORT;
  const changes = view.getInt32(at + UmrAt.Changes);
  const frees = (changes & UmrChange.Free) !== 0 && (view.getUint8(context + KeyContextAt.State) & KEY_IS_FREE) !== 0;
  const isWindow = target instanceof MemoryWindow;

  if (frees && (!isWindow || changes & UmrChange.Qpn)) {
    into.opcode = Opcode.LocalInvalidate;
  } else if (isWindow) {
    if (!frees && layoutEnd === layout) return CUT_SHORT;
    readBinding(view, context, frees, into);
  } else if (target instanceof Region && target.isFast) {
    return readMapping(target, SignatureKey.of(nic.engine.dma.converters, target), view, { at, layoutEnd, end }, into);
  } else {
    // With no mapping, the NIC refuses it.
    into.opcode = Opcode.MapRegion;
  }
  return undefined;
}

function readBinding(view: DataView, context: number, unbinds: boolean, into: SendWork): void {
  const { binding, remote } = into;
  const element = context + KeyContextAt.End;
  into.opcode = Opcode.BindWindow;
  binding.windowKey = into.immediate;
  binding.newKey = view.getUint8(context + KeyContextAt.Tag);
  binding.access = 0;
  binding.length.set(0, 0);
  if (unbinds) return;
  remote.key = view.getInt32(element + DataAt.Key);
  remote.address.read(view, element + DataAt.Address, false);
  binding.length.read(view, context + KeyContextAt.Start, false);
  const isZeroBased = !binding.length.equals(remote.address);
  binding.access = accessOf(view.getUint8(context + KeyContextAt.Access)) | (isZeroBased ? Access.ZeroBased : 0);
  binding.length.read(view, context + KeyContextAt.Length, false);
}

interface Bounds {
  readonly at: number;
  readonly layoutEnd: number;
  readonly end: number;
}

/** What the key's signatures are after the entry, or else what is wrong with it. */
function readSignatureChange(
  target: Keyed,
  view: DataView,
  { at, layoutEnd, end }: Bounds,
): Signature | string | undefined {
  const before = settings.get(target)?.signature;
  if (!(view.getInt32(at + UmrAt.Changes) & UmrChange.HasSignatures)) return before;
  if (!(view.getUint8(at + UmrAt.End + KeyContextAt.Domain) & KEY_HAS_SIGNATURES)) return undefined;
  if (view.getUint16(at + UmrAt.FormatSegments) === 0) return before ?? 'it turns signatures on, and has no BSF';
  return layoutEnd + BsfAt.End > end ? CUT_SHORT : readSignature(target.pd, view, layoutEnd);
}

function readMapping(
  target: Keyed,
  signed: SignatureKey | undefined,
  view: DataView,
  bounds: Bounds,
  into: SendWork,
): string | undefined {
  const { at, layoutEnd } = bounds;
  const context = at + UmrAt.End;
  const layout = context + KeyContextAt.End;
  const changes = view.getInt32(at + UmrAt.Changes);
  const before = settings.get(target) ?? INITIAL;
  const memory = layoutEnd > layout ? readLayout(view, layout, layoutEnd) : before.memory;
  if (layoutEnd > layout && memory === undefined) return CUT_SHORT;
  const signature = readSignatureChange(target, view, bounds);
  if (typeof signature === 'string') return signature;
  if (signature && !signed) return 'it has signatures for a key that was made without bsf_en';
  const named = accessOf(changes >> ACCESS_CHANGE_SHIFT);
  const access = (accessOf(view.getUint8(context + KeyContextAt.Access)) & named) | (before.access & ~named);
  const iova = changes & UmrChange.Start ? view.getBigUint64(context + KeyContextAt.Start) : before.iova;
  settings.set(target, { memory, access, iova, signature });
  // Rights that are set before any memory take effect with it.
  if (memory === undefined) return undefined;
  const tag = changes & UmrChange.Tag ? view.getUint8(context + KeyContextAt.Tag) : into.immediate & 0xff;
  const replaces = !(view.getUint8(at + UmrAt.Flags) & UmrFlag.CheckFree);
  const acknowledgesError = (changes & UmrChange.SignatureErrors) !== 0;
  const convert = signed && ((plain: Layout): Layout => signed.configure(plain, signature, acknowledgesError));
  into.opcode = Opcode.MapRegion;
  into.mapping = { ...memory, access, iova, key: (into.immediate & ~0xff) | tag, replaces, convert };
  return undefined;
}

function readLayout(view: DataView, start: number, end: number): IndirectMemory | undefined {
  const elements: IndirectElement[] = [];
  const isRepeated = view.getInt32(start + RepeatAt.Marker) === REPEAT_MARKER;
  const first = isRepeated ? start + RepeatAt.End : start;
  const last = isRepeated ? first + StrideAt.End * view.getUint16(start + RepeatAt.Strides) : end;
  if (last > end) return undefined;
  for (let at = first; at < last; at += SEGMENT_BYTES) {
    const length = isRepeated ? view.getUint16(at + StrideAt.Length) : view.getUint32(at + DataAt.Length);
    const stride = isRepeated ? view.getUint16(at + StrideAt.Stride) : 0;
    // A list is padded with empty segments.
    if (length === 0) continue;
    elements.push({
      lkey: view.getInt32(at + DataAt.Key),
      address: view.getBigUint64(at + DataAt.Address),
      length,
      stride,
    });
  }
  return { elements, repeat: isRepeated ? view.getUint32(start + RepeatAt.Count) : 1 };
}
