import { checkChoice, checkRange, invalid } from '../../../model/errors.js';
import { Word64 } from '../../../model/work.js';
import { setWord, signed32 } from '../../../verbs/arguments.js';
import { MAC_BYTES } from '../../../wire/ethernet.js';
import { BLOCK_BYTES, ControlFlag, DataAt, NUMBER_MASK, RecordAt, SendOpcode } from '../layout.js';
import { SendDriver } from '../send-driver.js';

/** A queue pair's send side, where `mlx5dv_init_obj` says that it lies. */
export interface SendQueueMemory {
  readonly qpn: number;
  /** `sq.buf`: a power of two of 64-byte blocks. */
  readonly ring: Uint8Array;
  /** `dbrec`: eight bytes. */
  readonly record: Uint8Array;
  /** `bf.reg`: eight bytes. */
  readonly register: Uint8Array;
}

export interface SendEntry {
  readonly opcode: 'send' | 'write' | 'read';
  /** Whether it gets a completion. By default it does. */
  readonly signaled?: boolean;
  readonly solicited?: boolean;
  readonly immediate?: number;
  /** On DC and UD. `key` is DC's access key; for UD, the Q_Key times 2^32. A real card needs the `mac` too. */
  readonly destination?: {
    readonly gid: Uint8Array;
    readonly sourceGidIndex: number;
    readonly qpn: number;
    readonly key: bigint | number;
    readonly mac?: Uint8Array;
  };
  /** Of a write or a read. */
  readonly remote?: { readonly address: bigint | number; readonly rkey: number };
  /** Registered memory, or bytes that go into the entry itself. */
  readonly data:
    | readonly { readonly address: bigint | number; readonly length: number; readonly lkey: number }[]
    | Uint8Array;
}

/** Without immediate data, and with. */
const OPCODES = {
  send: [SendOpcode.Send, SendOpcode.SendWithImmediate],
  write: [SendOpcode.Write, SendOpcode.WriteWithImmediate],
  read: [SendOpcode.Read, SendOpcode.Read],
};
const OPCODE_NAMES = Object.keys(OPCODES) as SendEntry['opcode'][];

function checkBytes(name: string, value: Uint8Array, length: number): Uint8Array {
  if (value instanceof Uint8Array && value.length === length) return value;
  throw invalid(`${name} must be a Uint8Array of ${length} bytes`);
}

/** Writes mlx5 send entries by hand. Nothing else may post to the queue, and it must not be used once that is gone. */
export class SendEntryBuilder {
  private readonly driver: SendDriver;
  private readonly word = new Word64();

  /** Takes a send queue that nothing has been posted to, from `takeSendQueue` or `mlx5dv_init_obj`. */
  constructor({ qpn, ring, record, register }: SendQueueMemory) {
    if (!(ring instanceof Uint8Array) || ring.length < 2 * BLOCK_BYTES || ring.length & (ring.length - 1)) {
      throw invalid(`ring must be a Uint8Array whose length is a power of two, from ${2 * BLOCK_BYTES}`);
    }
    checkRange('qpn', qpn, 0, NUMBER_MASK);
    this.driver = new SendDriver(
      qpn,
      ring,
      checkBytes('record', record, RecordAt.End),
      checkBytes('register', register, 8),
    );
  }

  /** Returns the entry's counter, which its completion will carry; -1 if the ring is full. */
  add({ opcode, signaled = true, solicited, immediate, destination, remote, data }: SendEntry): number {
    const { driver } = this;
    const code = OPCODES[checkChoice('opcode', opcode, OPCODE_NAMES)][immediate === undefined ? 0 : 1];
    if ((opcode === 'send') !== (remote === undefined))
      throw invalid('a write and a read need remote, and a send has none');
    if (opcode === 'read' && (immediate !== undefined || data instanceof Uint8Array)) {
      throw invalid('a read has neither immediate nor inline data');
    }
    const flags = (signaled ? ControlFlag.Signaled : 0) | (solicited ? ControlFlag.Solicited : 0);
    driver.begin(code, flags, signed32('immediate', immediate ?? 0));
    if (destination) this.addDestination(destination);
    if (remote) driver.addRemote(this.wordOf('remote.address', remote.address), signed32('rkey', remote.rkey));
    this.addData(data);
    return driver.finish();
  }

  /** Shows the device all that was added. */
  ring(): void {
    this.driver.ring();
  }

  /** The entry with this counter has completed, so its room and that of all before it is free. */
  release(counter: number): void {
    if (!this.driver.release(counter)) throw invalid(`no outstanding entry has the counter ${counter}`);
  }

  private wordOf(name: string, value: bigint | number): Word64 {
    setWord(name, value, this.word);
    return this.word;
  }

  private addDestination({ gid, sourceGidIndex, qpn, key, mac }: NonNullable<SendEntry['destination']>): void {
    this.driver.addAddress(
      this.wordOf('destination.key', key),
      checkRange('destination.qpn', qpn, 0, NUMBER_MASK),
      checkBytes('destination.gid', gid, 16),
      checkRange('destination.sourceGidIndex', sourceGidIndex, 0, 255),
      mac && checkBytes('destination.mac', mac, MAC_BYTES),
    );
  }

  private addData(data: SendEntry['data']): void {
    const { driver } = this;
    if (data instanceof Uint8Array) {
      checkRange('the length of inline data', data.length, 0, driver.room - DataAt.Inline);
      driver.addInline(data);
      return;
    }
    if (!Array.isArray(data)) throw invalid('data must be a Uint8Array, or an array of { address, length, lkey }');
    checkRange('the number of elements in data', data.length, 0, driver.room / DataAt.End);
    for (const { address, length, lkey } of data) {
      // To a card, a length of 0 means 2 GiB.
      if (checkRange('length', length, 0, 2 ** 31 - 1) === 0) continue;
      driver.addPointer(this.wordOf('address', address), length, signed32('lkey', lkey));
    }
  }
}
