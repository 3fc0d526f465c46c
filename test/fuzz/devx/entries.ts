/** Valid entries for mlx5's offloads: list operations, tagged sends, signatures and copies. */
import * as mlx5 from '../../../dist/adapters/mlx5/layout.js';
import { BsfAt, InlineDifAt, WITH_INLINE_SECTIONS } from '../../../dist/adapters/mlx5/signatures/format.js';
import * as tags from '../../../dist/adapters/mlx5/tags/layout.js';
import { Word64 } from '../../../dist/model/work.js';
import { DC_KEY, REGION_BYTES } from '../work.js';

const { SendOpcode, UmrChange } = mlx5;
const ALL_RIGHTS = 0x78;

function word(value) {
  const made = new Word64();
  made.setBigInt(BigInt(value));
  return made;
}

export class Entries {
  #appended = 0;

  /** `signed` and `psv` are what an entry names them by. `target` is the DC target through which this side can be read. */
  constructor(dice, known) {
    Object.assign(this, { dice, ...known });
  }

  /** `address` adds the segment that DC needs. */
  draft(driver, address = () => {}) {
    const begin = (opcode, immediate = 0) => {
      const fence = this.dice.chance(0.1) ? mlx5.ControlFlag.Fence : 0;
      driver.begin(opcode, mlx5.ControlFlag.Signaled | fence, immediate);
      if (opcode === SendOpcode.Send || opcode === SendOpcode.Write || opcode === SendOpcode.Read) address();
    };
    const ways = [
      this.#list,
      this.#list,
      this.#tagged,
      this.#tagged,
      this.#signature,
      this.#psv,
      this.#copy,
      this.#transfer,
    ];
    this.dice.pick(ways).call(this, driver, begin);
  }

  /** Half of them lie behind the signature key. */
  #pointer(driver, length, mayBeSigned = true) {
    const { dice, region } = this;
    if (mayBeSigned && dice.chance(0.5)) driver.addPointer(word(dice.below(2000)), length, this.signed);
    else driver.addPointer(word(region.address + dice.pick([0, REGION_BYTES - length])), length, region.lkey);
  }

  #list(driver, begin) {
    const { dice } = this;
    const { view } = driver;
    const operation = dice.pick([0, 1, 1, 1, 2]);
    begin(SendOpcode.TagList);
    const at = driver.claim(tags.ListAt.End);
    view.setUint8(at + tags.ListAt.Operation, operation << 4);
    view.setUint8(at + tags.ListAt.Flags, tags.ListFlag.Signaled | tags.ListFlag.HasCount);
    view.setUint16(at + tags.ListAt.Index, (operation === 1 ? ++this.#appended : this.#appended - 1) & tags.MAX_TAGS);
    view.setUint16(at + tags.ListAt.UnexpectedCount, this.unexpected());
    view.setBigUint64(at + tags.ListAt.Tag, BigInt(dice.below(4)));
    view.setBigUint64(at + tags.ListAt.Mask, dice.pick([0n, 0n, 3n]));
    this.#pointer(driver, dice.pick([1200, 3000]), dice.chance(0.2));
  }

  #tagged(driver, begin) {
    const { dice, region } = this;
    const header = Buffer.alloc(tags.RendezvousAt.EndOnDc);
    header[tags.HeaderAt.Operation] = dice.pick([0, 1, 1, 3, 3]);
    header.writeBigUInt64BE(BigInt(dice.below(4)), tags.HeaderAt.Tag);
    header.writeBigUInt64BE(BigInt(region.address), tags.RendezvousAt.Address);
    header.writeInt32BE(region.key | 0, tags.RendezvousAt.Key);
    header.writeUInt32BE(dice.pick([0, 1000, 2000]), tags.RendezvousAt.Length);
    header.writeUInt32BE(this.target ?? 0, tags.RendezvousAt.Target);
    header.writeBigUInt64BE(DC_KEY, tags.RendezvousAt.AccessKey);
    begin(SendOpcode.Send);
    driver.addInline(header);
    if (dice.chance(0.3)) this.#pointer(driver, 1100, false);
  }

  #signature(driver, begin) {
    const { dice, region } = this;
    const { view } = driver;
    begin(SendOpcode.Umr, this.signed);
    const [at, context] = [driver.claim(mlx5.UmrAt.End), driver.claim(mlx5.KeyContextAt.End)];
    view.setUint8(at + mlx5.UmrAt.Flags, mlx5.UmrFlag.Inline);
    view.setUint16(at + mlx5.UmrAt.LayoutSegments, 2);
    view.setUint16(at + mlx5.UmrAt.FormatSegments, BsfAt.End / mlx5.SEGMENT_BYTES);
    const changes = UmrChange.HasSignatures | UmrChange.SignatureErrors | (ALL_RIGHTS << mlx5.ACCESS_CHANGE_SHIFT);
    view.setInt32(at + mlx5.UmrAt.Changes, changes);
    view.setUint8(context + mlx5.KeyContextAt.Access, ALL_RIGHTS);
    view.setUint8(context + mlx5.KeyContextAt.Domain, mlx5.KEY_HAS_SIGNATURES);
    driver.addPointer(word(region.address + REGION_BYTES - 777), 777, region.lkey);
    driver.addPointer(word(region.address), 9000, region.lkey);
    const bsf = driver.claim(BsfAt.End);
    view.setUint8(bsf + BsfAt.Flags, WITH_INLINE_SECTIONS);
    view.setUint8(bsf + BsfAt.CheckMask, dice.pick([0, 0xff]));
    for (const [size, format, dif] of [
      [BsfAt.MemoryBlockSize, BsfAt.MemoryFormat, BsfAt.MemoryDif],
      [BsfAt.WireBlockSize, BsfAt.WireFormat, BsfAt.WireDif],
    ]) {
      view.setUint8(bsf + size, dice.pick([1, 1, 2, 3, 4, 6]));
      view.setInt32(bsf + format, (dice.pick([0, 0, 34, 67]) << 24) | this.psv);
      view.setUint8(bsf + dif + InlineDifAt.Valid, dice.pick([0, 0x80]));
      view.setUint8(bsf + dif + InlineDifAt.Guard, dice.pick([1, 2]));
    }
  }

  #psv(driver, begin) {
    begin(SendOpcode.SetPsv);
    driver.view.setInt32(driver.claim(mlx5.PsvAt.End) + mlx5.PsvAt.Number, this.psv);
  }

  #copy(driver, begin) {
    const length = this.dice.pick([1, 600, 5000]);
    begin(SendOpcode.Mmo);
    driver.view.setUint8(mlx5.ControlAt.Modifier, mlx5.MMO_COPY);
    driver.claim(mlx5.CopyAt.From);
    this.#pointer(driver, length);
    this.#pointer(driver, length);
  }

  #transfer(driver, begin) {
    const { dice, region } = this;
    const [address, key] = dice.pick([
      [region.address, region.key],
      [dice.below(2000), this.signed],
    ]);
    begin(dice.pick([SendOpcode.Write, SendOpcode.Read]));
    driver.addRemote(word(address), key);
    this.#pointer(driver, dice.pick([1, 600, 5000]));
  }

  static addAddress(driver, gid, qpn) {
    driver.addAddress(word(DC_KEY), qpn ?? 0, gid.bytes, 1, undefined);
  }
}
