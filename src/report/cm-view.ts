/** Reads a CM message's numbers in place, when they are asked for. Decoding all of a million messages is too slow. */
import { type CmKind, type CmMessage, cmKindOf, fieldsOf, MAD_HEADER_BYTES, readBits } from '../wire/cm.js';

type NumbersOf<Message> = {
  readonly [Name in keyof Message as Message[Name] extends number | string ? Name : never]: Message[Name];
};
export type CmView = NumbersOf<CmMessage>;

export class CmReader {
  private readonly views = new Map<CmKind, CmView>();
  private mad!: Buffer;
  private captured = 0;

  /** The view is valid until the next call. A field that reaches past the `captured` bytes reads as zero. */
  read(mad: Buffer, captured: number): CmView | undefined {
    const kind = cmKindOf(mad);
    if (kind === undefined) return undefined;
    this.mad = mad;
    this.captured = captured;
    if (!this.views.has(kind)) this.views.set(kind, this.createView(kind));
    return this.views.get(kind);
  }

  private createView(kind: CmKind): CmView {
    const view = { kind };
    for (const [name, field] of fieldsOf(kind)) {
      if (field.length !== 3) continue;
      const end = MAD_HEADER_BYTES + field[0] + Math.ceil((field[1] + field[2]) / 8);
      Object.defineProperty(view, name, { get: () => (end <= this.captured ? readBits(this.mad, field) : 0) });
    }
    return view as CmView;
  }
}
