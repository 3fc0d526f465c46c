import type { Layout } from '../../../model/mapping.js';
import { hex } from '../../../model/text.js';
import { type Converter, type Converters, spaceOfKey } from '../../../nic/memory/converters.js';
import type { Keyed } from '../../../nic/memory/regions.js';
import type { DmaClient } from '../../../transport/port.js';
import type { CompletionReport } from '../completion-entries.js';
import { CqeOpcode } from '../layout.js';
import { Conversion, type Mismatch } from './conversion.js';
import type { FieldPart, Signature } from './domains.js';

/** The completion that reports an error. Each field is split, with its first four bytes here and its last 8 further on. */
const enum ErrorAt {
  /** libmlx5 calls them expected and actual. Its manual has them the other way round, unlike the tests of its authors. */
  Wanted = 16,
  Found = 20,
  Syndrome = 32,
  /** 0 for a block's signature. */
  Type = 34,
  IsInMemory = 35,
  Key = 36,
  Offset = 40,
}

const SYNDROMES: Record<FieldPart, number> = { 'reference tag': 1 << 11, 'application tag': 1 << 12, guard: 1 << 13 };

const reportOf = (key: number, { part, isInMemory, found, wanted, offset }: Mismatch): CompletionReport => ({
  write(view, at) {
    const placeOf = (index: number): number => at + (index < 4 ? index : index + 4);
    for (const [index, byte] of found.entries()) view.setUint8(placeOf(index) + ErrorAt.Found, byte);
    for (const [index, byte] of wanted.entries()) view.setUint8(placeOf(index) + ErrorAt.Wanted, byte);
    view.setUint16(at + ErrorAt.Syndrome, SYNDROMES[part]);
    view.setUint8(at + ErrorAt.Type, 0);
    view.setUint8(at + ErrorAt.IsInMemory, Number(isInMemory));
    view.setInt32(at + ErrorAt.Key, key);
    view.setBigUint64(at + ErrorAt.Offset, BigInt(offset));
    return CqeOpcode.SignatureError;
  },
});

const digitsOf = (field: Uint8Array): string => Buffer.from(field).toString('hex');

/** A key that UMR entries can give signatures. */
export class SignatureKey implements Converter {
  private conversion: Conversion | undefined = undefined;
  /** It reports one error, and the next only after an entry has acknowledged that. */
  private hasReported = false;

  constructor(
    private readonly converters: Converters,
    private readonly region: Keyed,
  ) {
    converters.bySpace.set(spaceOfKey(region.key), this);
  }

  static of(converters: Converters, { key }: Keyed): SignatureKey | undefined {
    return converters.bySpace.get(spaceOfKey(key)) as SignatureKey | undefined;
  }

  /** Returns what requests see of `memory` from now on. */
  configure(memory: Layout, signature: Signature | undefined, acknowledgesError: boolean): Layout {
    if (acknowledgesError) this.hasReported = false;
    this.conversion = signature && new Conversion(memory, signature);
    if (!this.conversion) return memory;
    const space = spaceOfKey(this.region.key);
    return {
      length: this.conversion.length,
      depth: memory.depth,
      gather(offset, length, into) {
        into?.push(space, offset, length);
        return memory.gather(0, memory.length, undefined);
      },
    };
  }

  read(offset: number, into: Uint8Array, client: DmaClient | undefined): boolean {
    return this.conversion?.read(offset, into, (mismatch) => this.report(mismatch, client)) === true;
  }

  write(offset: number, from: Uint8Array, client: DmaClient | undefined): boolean {
    return this.conversion?.write(offset, from, (mismatch) => this.report(mismatch, client)) === true;
  }

  close(): void {
    this.converters.bySpace.delete(spaceOfKey(this.region.key));
  }

  private report(mismatch: Mismatch, client: DmaClient | undefined): void {
    if (this.hasReported || !client?.onSignatureError) return;
    this.hasReported = true;
    const { key } = this.region;
    const { part, isInMemory, offset, found, wanted } = mismatch;
    const where = `the block that ends at byte ${offset} ${isInMemory ? 'in memory' : 'on the wire'}`;
    const cause = `mkey ${hex(key)}: ${where} has a wrong ${part}; its field is ${digitsOf(found)}, not ${digitsOf(wanted)}`;
    client.onSignatureError({ cause, report: reportOf(key, mismatch) });
  }
}
