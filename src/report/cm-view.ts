/** Reads a CM message's numbers in place, when they are asked for. Decoding all of a million messages is too slow. */
import { type CmKind, type CmMessage, cmKindOf, fieldsOf, readBits } from '../wire/cm.js';

type NumbersOf<Message> = {
  readonly [Name in keyof Message as Message[Name] extends number | string ? Name : never]: Message[Name];
};
export type CmView = NumbersOf<CmMessage>;

export class CmReader {
  private readonly views = new Map<CmKind, CmView>();
  private mad!: Buffer;

  /** The view is valid until the next call. */
  read(mad: Buffer): CmView | undefined {
    const kind = cmKindOf(mad);
    if (kind === undefined) return undefined;
    this.mad = mad;
    if (!this.views.has(kind)) this.views.set(kind, this.createView(kind));
    return this.views.get(kind);
  }

  private createView(kind: CmKind): CmView {
    const view = { kind };
    for (const [name, field] of fieldsOf(kind)) {
      if (field.length === 3) Object.defineProperty(view, name, { get: () => readBits(this.mad, field) });
    }
    return view as CmView;
  }
}
