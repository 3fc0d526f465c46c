// The packet rate of `verbwire/direct` on 64-byte frames, beside a C loop over stock ibv_poll_cq.
// usage: node bench/direct.js [--json]
//
// Each contender runs under `verbwire run --adapter mlx5 --replay`, lets its queue fill, and is timed while it drains
// that backlog. Ours post their buffers again within that time; the C loop does so afterwards.
import { execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const BACKLOG = 8192;
const ROUNDS = 80;
const WARM_UP_ROUNDS = 20;
const FILL_MS = 40;
const FRAME_BYTES = 64;

const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));

/** Prints each round's nanoseconds, as the C program does. A round that outran the replay is left out. */
async function drain(options) {
  const { openReceiver } = await import('verbwire/direct');
  const receiver = await openReceiver({ provider: 'system', size: BACKLOG, bufferSize: 128, ...options });
  const sleeper = new Int32Array(new SharedArrayBuffer(4));
  for (let round = 0; round < ROUNDS; round++) {
    Atomics.wait(sleeper, 0, 0, FILL_MS);
    const start = performance.now();
    const wasFull = drainOnce(receiver);
    const milliseconds = performance.now() - start;
    if (wasFull) console.log(1e6 * milliseconds);
    // Gives back the last frame's buffers, and takes what has come since.
    while (receiver.poll().count > 0);
  }
  receiver.close();
}

function drainOnce(receiver) {
  let bytes = 0;
  let polls = 0;
  for (; bytes < BACKLOG * FRAME_BYTES; polls++) bytes += bytesIn(receiver.poll());
  return polls === BACKLOG / 256;
}

function bytesIn({ count, lengths }) {
  let bytes = 0;
  for (let index = 0; index < count; index++) bytes += lengths[index];
  return bytes;
}

function writeCapture(path) {
  const words = (...values) => Buffer.from(Uint32Array.from(values).buffer);
  const headers = '020000000002020000000001 0800 4500003200000000401166b90a0000010a000002 0fa01388001e0000';
  const frame = Buffer.concat([Buffer.from(headers.replaceAll(' ', ''), 'hex')], FRAME_BYTES);
  const record = Buffer.concat([words(0, 0, FRAME_BYTES, FRAME_BYTES), frame]);
  // A round can take more than its backlog, so there are spare packets.
  const records = Buffer.alloc(2 * BACKLOG * ROUNDS * record.length, record);
  writeFileSync(path, Buffer.concat([words(0xa1b2c3d4, 0x40002, 0, 0, 65_535, 1), records]));
}

/** Millions of packets a second, in the median round. */
function measure(capture, ...command) {
  const address = `127.${randomInt(1, 255)}.${randomInt(1, 255)}.${randomInt(1, 255)}`;
  const run = [pathOf('../bin/verbwire.js'), 'run', '--address', address, '--adapter', 'mlx5', '--replay', capture];
  const output = execFileSync(process.execPath, [...run, '--', ...command], { encoding: 'utf8', timeout: 60_000 });
  const times = output.trim().split('\n').slice(WARM_UP_ROUNDS).map(Number);
  if (times.length < 10) throw new Error('the queue hardly ever filled in time; is the machine busy?');
  return Number(((1000 * BACKLOG) / times.sort((a, b) => a - b)[times.length >> 1]).toFixed(1));
}

function compare(folder) {
  const [capture, program] = [join(folder, 'frames.pcap'), join(folder, 'poll')];
  writeCapture(capture);
  execFileSync('cc', ['-O2', '-o', program, pathOf('direct-poll.c'), '-libverbs']);
  const peer = measure(capture, program, BACKLOG, ROUNDS, FILL_MS);
  const contenders = {
    direct_dv: { mode: 'dv', compress: true },
    direct_dv_uncompressed: { mode: 'dv', compress: false },
    direct_ibv: { mode: 'ibv' },
  };
  return Object.entries(contenders).map(([id, options]) => {
    const ours = measure(capture, process.execPath, pathOf('direct.js'), '--drain', JSON.stringify(options));
    return { id, ours, peer, unit: 'Mpackets/s' };
  });
}

if (process.argv[2] === '--drain') {
  await drain(JSON.parse(process.argv[3]));
} else {
  const folder = mkdtempSync(join(tmpdir(), 'verbwire-bench-'));
  try {
    const rows = compare(folder);
    if (process.argv.includes('--json')) console.log(JSON.stringify(rows));
    else console.table(rows);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
