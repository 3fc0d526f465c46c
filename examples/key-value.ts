// A key-value store. A put is a message to the server. A get reads the server's table, and costs its program nothing.
import { createHash } from 'node:crypto';
import { type Connection, ConnectionError, connect, listen, RemoteRange } from 'verbwire';

// A slot is a checksum, a length and then `[key, value]` as JSON. A length of 0 marks an empty one.
const SLOTS = 1024;
const SLOT_BYTES = 256;
const HEADER_BYTES = 8;

type Entry = [key: string, value: string];

const hash = (data: Buffer | string): number => createHash('sha256').update(data).digest().readUInt32LE();

function encode(entry: Entry): Buffer {
  const body = Buffer.from(JSON.stringify(entry));
  if (HEADER_BYTES + body.length > SLOT_BYTES) throw new RangeError('the entry does not fit a slot');
  const slot = Buffer.alloc(SLOT_BYTES);
  slot.writeUInt32LE(body.copy(slot, HEADER_BYTES), 4);
  slot.writeUInt32LE(hash(slot.subarray(4)));
  return slot;
}

/** A read that meets a put can see half of each. The checksum shows that. */
function decode(slot: Buffer): Entry | 'empty' | 'torn' {
  const length = slot.readUInt32LE(4);
  if (length === 0) return 'empty';
  if (slot.readUInt32LE() !== hash(slot.subarray(4))) return 'torn';
  return JSON.parse(slot.toString('utf8', HEADER_BYTES, HEADER_BYTES + length));
}

/** Where the key is, or else where it would go. Both sides search alike, each with its own way to see a slot. */
async function find(key: string, slotAt: (offset: number) => Promise<Buffer>): Promise<[number, string?] | undefined> {
  for (let step = 0; step < SLOTS; ) {
    const offset = ((hash(key) + step) % SLOTS) * SLOT_BYTES;
    const entry = decode(await slotAt(offset));
    if (entry === 'torn') continue;
    if (entry === 'empty') return [offset];
    if (entry[0] === key) return [offset, entry[1]];
    step++;
  }
  return undefined;
}

// The server.

await using listener = await listen({ onRequest: (request) => request.accept(table.remote.toBytes()) });
using table = listener.pd.alloc(SLOTS * SLOT_BYTES, { access: ['local_write', 'remote_read'] });
let messages = 0;
let lastPut: Promise<unknown> = Promise.resolve();

async function store(slot: Buffer): Promise<boolean> {
  const entry = decode(slot);
  if (typeof entry === 'string') return false;
  const found = await find(entry[0], async (offset) => table.bytes.subarray(offset, offset + SLOT_BYTES));
  if (found) slot.copy(table.bytes, found[0]);
  return found !== undefined;
}

async function serve(peer: Connection): Promise<void> {
  using inbox = peer.pd.alloc(SLOT_BYTES);
  try {
    for (;;) {
      await peer.receive(inbox);
      messages++;
      // One put at a time, or two could choose the same empty slot.
      lastPut = lastPut.then(() => store(inbox.bytes));
      await peer.send(undefined, { immediate: Number(await lastPut) });
    }
  } catch (error) {
    if (!(error instanceof ConnectionError)) throw error;
  }
}

// A client.

async function put(peer: Connection, key: string, value: string): Promise<void> {
  const slot = encode([key, value]);
  const [answer] = await Promise.all([peer.receive(), peer.send(slot)]);
  if (!answer.immediate) throw new Error('the table is full');
}

async function get(peer: Connection, key: string): Promise<string | undefined> {
  const remote = RemoteRange.from(peer.privateData);
  const found = await find(key, async (offset) => {
    const slot = Buffer.alloc(SLOT_BYTES);
    await peer.read(slot, remote.slice(offset));
    return slot;
  });
  return found?.[1];
}

await using writer = await connect(listener.address);
await using reader = await connect(listener.address);
serve(await listener.accept());
serve(await listener.accept());

for (let number = 0; number < 500; number++) await put(writer, `square of ${number}`, String(number ** 2));
await put(writer, 'square of 2', 'four');
for (const key of ['square of 2', 'square of 499', 'square of 500']) console.log(`${key}: ${await get(reader, key)}`);
console.log(`the server saw ${messages} messages`);
