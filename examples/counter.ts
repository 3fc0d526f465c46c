// Eight clients share a counter and a lock in a server's memory. The server's program takes no part in it.
import { type Connection, connect, listen, RemoteRange } from 'verbwire';

const CLIENTS = 8;

await using listener = await listen({ onRequest: (request) => request.accept(shared.remote.toBytes()) });
using shared = listener.pd.alloc(24, { access: ['local_write', 'remote_read', 'remote_write', 'remote_atomic'] });

async function withLock(peer: Connection, lock: RemoteRange, action: () => Promise<void>): Promise<void> {
  while ((await peer.compareAndSwap(lock, 0n, 1n)) !== 0n);
  try {
    await action();
  } finally {
    await peer.compareAndSwap(lock, 1n, 0n);
  }
}

async function client(): Promise<bigint[]> {
  await using peer = await connect(listener.address);
  const [counter, lock, guarded] = [0, 8, 16].map((at) => RemoteRange.from(peer.privateData).slice(at, at + 8));

  // A read and a write are two steps, so without the lock some of these additions would be lost.
  const value = Buffer.alloc(8);
  for (let round = 0; round < 100; round++) {
    await withLock(peer, lock, async () => {
      await peer.read(value, guarded);
      value.writeBigUInt64LE(value.readBigUInt64LE() + 1n);
      await peer.write(value, guarded);
    });
  }
  return await Promise.all(Array.from({ length: 1000 }, () => peer.fetchAndAdd(counter, 1n)));
}

const tickets = (await Promise.all(Array.from({ length: CLIENTS }, client))).flat();
console.log(`counter: ${shared.bytes.readBigUInt64LE(0)}, different tickets: ${new Set(tickets).size}`);
console.log(`under the lock: ${shared.bytes.readBigUInt64LE(16)}`);
