/** Reads a CM message's numbers in place, when they are asked for. Decoding all of a million messages is too slow. */
import { type CmKind, type CmMessage, cmKindOf, fieldsOf, readBits } from '../wire/cm.js';

type NumbersOf<Message> = {
  readonly [Name in keyof Message as Message[Name] extends number | string ? Name : never]: Message[Name];
};
export type CmView = NumbersOf<CmMessage>;

const views = new Map<CmKind, CmView>();
let current: Buffer;

function createView(kind: CmKind): CmView {
  const view = { kind };
  for (const [name, field] of fieldsOf(kind)) {
    if (field.length === 3) Object.defineProperty(view, name, { get: () => readBits(current, field) });
  }
  return view as CmView;
}

/** Valid until the next call. */
export function viewCm(mad: Buffer): CmView | undefined {
  const kind = cmKindOf(mad);
  if (kind === undefined) return undefined;
  current = mad;
  if (!views.has(kind)) views.set(kind, createView(kind));
  return views.get(kind);
}
