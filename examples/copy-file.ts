// Copies a file of any size between two processes, by RDMA writes into a ring of the receiver's memory.
//   node build/examples/copy-file.js receive DESTINATION [HOST]
//   node build/examples/copy-file.js send SOURCE [HOST]
// HOST is the receiver's address. Each side prints the SHA-256 of what it handled.
import { createHash } from 'node:crypto';
import { open, rename, rm } from 'node:fs/promises';
import { type Completion, type Connection, connect, listen, RemoteRange } from 'verbwire';

const PORT = 7471;
const SLOTS = 8;
const SLOT_BYTES = 1 << 20;
const DIGEST_BYTES = 32;
const BAR_WIDTH = 40;

function progressBar(total: number): (done: number) => void {
  let shown = -1;
  return (done) => {
    const percent = done >= total ? 100 : Math.floor((100 * done) / total);
    if (percent === shown) return;
    shown = percent;
    const bar = '#'.repeat((percent * BAR_WIDTH) / 100).padEnd(BAR_WIDTH, '.');
    process.stderr.write(`\r[${bar}] ${percent}% ${(done / 2 ** 20).toFixed(1)} MiB${percent === 100 ? '\n' : ''}`);
  };
}

/** A receive that is awaited later. Until then, its failure must not count as unhandled. */
function receiveLater(peer: Connection, into?: Buffer): Promise<Completion> {
  const received = peer.receive(into);
  received.catch(() => {});
  return received;
}

async function send(path: string, host: string): Promise<Buffer> {
  await using file = await open(path);
  const show = progressBar((await file.stat()).size);
  await using peer = await connect({ host, port: PORT });
  using chunk = peer.pd.alloc(SLOT_BYTES);
  const ring = RemoteRange.from(peer.privateData);
  const hash = createHash('sha256');
  const emptied: Promise<Completion>[] = [];

  for (let slot = 0, done = 0; ; slot = (slot + 1) % SLOTS) {
    const { bytesRead } = await file.read(chunk.bytes, 0, SLOT_BYTES, null);
    done += bytesRead;
    show(done);
    if (bytesRead === 0) break;
    await emptied[slot];
    emptied[slot] = receiveLater(peer);
    // The immediate data makes the write use up a receive, which tells the receiver that the slot is full.
    await peer.write(chunk.slice(0, bytesRead), ring.slice(slot * SLOT_BYTES), { immediate: slot });
    hash.update(chunk.bytes.subarray(0, bytesRead));
  }

  const [digest, theirs] = [hash.digest(), Buffer.alloc(DIGEST_BYTES)];
  await Promise.all([peer.receive(theirs), peer.send(digest)]);
  if (!digest.equals(theirs)) throw new Error('the copy differs from the file');
  return digest;
}

async function receive(path: string, host: string): Promise<Buffer> {
  // The destination stays as it is until the whole copy has arrived.
  const partial = `${path}.${process.pid}.part`;
  await using file = await open(partial, 'wx');
  await using _cleanUp = { [Symbol.asyncDispose]: () => rm(partial, { force: true }) };
  const listener = await listen({ host, port: PORT, onRequest: (request) => request.accept(ring.remote.toBytes()) });
  using ring = listener.pd.alloc(SLOTS * SLOT_BYTES, { access: ['local_write', 'remote_write'] });
  console.error(`waiting at ${listener.address.host}`);
  await using peer = await listener.accept();
  listener.close();
  const hash = createHash('sha256');
  const theirs = Buffer.alloc(DIGEST_BYTES);
  const arrivals = Array.from({ length: SLOTS }, () => receiveLater(peer, theirs));

  for (;;) {
    const { opcode, immediate = 0, length } = await (arrivals.shift() as Promise<Completion>);
    if (opcode === 'receive') break;
    arrivals.push(receiveLater(peer, theirs));
    const { bytes } = ring.slice(immediate * SLOT_BYTES).slice(0, length);
    const written = file.appendFile(bytes);
    hash.update(bytes);
    await written;
    await peer.send();
  }

  const digest = hash.digest();
  if (digest.equals(theirs)) await rename(partial, path);
  await peer.send(digest);
  if (!digest.equals(theirs)) throw new Error('the copy differs from the file');
  return digest;
}

const [role, path, host = '127.0.0.2'] = process.argv.slice(2);
try {
  if (!path || (role !== 'send' && role !== 'receive')) throw new Error('usage: copy-file send|receive FILE [HOST]');
  console.log((await (role === 'send' ? send : receive)(path, host)).toString('hex'));
} catch (error) {
  console.error(`copy-file: ${(error as Error).message}`);
  process.exitCode = 1;
}
