// Queue pairs in a crowd, between two fresh processes: crowd.js SETTINGS, which is JSON. Prints JSON.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { CompletionBatch, open } from '../dist/index.js';

const { idle = 0, active = 1, task = 'rate', hasBulk = false } = JSON.parse(process.argv[2]);
const BULK_BYTES = 64 << 20;
const OUTSTANDING = 256;

const device = await open();
const [pd, cq, batch] = [device.createPd(), device.createCq({ size: 16_383 }), new CompletionBatch()];
const memory = pd.alloc(hasBulk ? BULK_BYTES : 4096, { access: ['local_write', 'remote_write'] });
const create = (count, maxSend) =>
  Array.from({ length: count }, () => pd.createQp({ type: 'rc', cq, maxSend, maxReceive: 1 }));
const [busy, [bulk]] = [create(active, active === 1 ? 2 * OUTSTANDING : 31), create(1, 3)];
const all = [...busy, bulk];

function residentBytes() {
  globalThis.gc();
  return process.memoryUsage.rss();
}

const before = residentBytes();
all.push(...create(idle, 1));
const other = process.send
  ? process
  : fork(new URL(import.meta.url), process.argv.slice(2), { serialization: 'advanced' });
other.send({ endpoints: all.map((qp) => qp.endpoint), remote: { ...memory.remote } });
const [{ endpoints, remote }] = await once(other, 'message');
for (const [index, qp] of all.entries()) qp.connect(endpoints[index]);
const bytesEach = (residentBytes() - before) / idle;
other.send('connected');
await once(other, 'message');

const word = memory.slice(8, 16);
const bulkWrite = { opcode: 'write', id: active, local: memory.slice(16), remote, remoteOffset: 16 };

/** Keeps `depth` batches of `length` writes going on each busy queue pair. Returns how many complete in a second. */
function drive(length, depth, seconds) {
  const write = (id, index) => ({
    opcode: 'write',
    id,
    local: word,
    remote,
    remoteOffset: 8,
    signaled: index === length - 1,
  });
  const batches = busy.map((_, id) => Array.from({ length }, (_, index) => write(id, index)));
  const post = (id) => (id === active ? bulk.postSend(bulkWrite) : busy[id].postSend(batches[id]));
  const ids = [
    ...Array(depth)
      .fill([...busy.keys()])
      .flat(),
    ...(hasBulk ? [active, active] : []),
  ];
  const start = performance.now();
  let [posted, completed, elapsed] = [ids.length, 0, 0];
  ids.forEach(post);
  while (posted > 0) {
    posted -= cq.poll(batch);
    if (batch.length === 0 || elapsed >= 1000 * seconds) continue;
    elapsed = performance.now() - start;
    for (let index = 0; index < batch.length; index++, posted++) {
      const id = batch.at(index).check().idNumber;
      if (id !== active) completed += length;
      post(id);
    }
  }
  return (1000 * completed) / elapsed;
}

if (other === process) {
  while (memory.bytes[0] === 0) cq.poll(batch);
  process.disconnect();
} else {
  const [length, depth] = task === 'latency' ? [1, 1] : active === 1 ? [64, OUTSTANDING / 64] : [16, 1];
  for (let round = 0; round < 3; round++) drive(length, depth, 0.15);
  const perSecond = drive(length, depth, 0.7);
  await bulk.write(Uint8Array.of(1), remote);
  console.log(JSON.stringify({ rate: perSecond / 1e6, latency: 1e6 / perSecond, kibibytesEach: bytesEach / 1024 }));
}
