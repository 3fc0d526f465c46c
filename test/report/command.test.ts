import assert from 'node:assert/strict';
import { createWriteStream, linkSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { Health } from '../../dist/report/view/data.js';
import { run, succeed, VERBWIRE } from '../support/processes.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';
import { mix } from './mixes.js';
import { ack, back, ethernet, pcap, reportOf, send, there, words } from './support.js';

const CAPTURE = readFileSync(inProject('test/captures/rc-send-v4.pcap'));
const command = (capture, out) => [...VERBWIRE, 'report', capture, '--out', out];
const dataIn = (page) => JSON.parse(String(page).match(/type="application\/json">(.*?)<\/script>/)[1]);

function folderWith(files) {
  const cwd = scratchFolder();
  for (const [name, bytes] of Object.entries(files)) writeFileSync(join(cwd, name), bytes);
  return { cwd, read: (name) => readFileSync(join(cwd, name)) };
}

test('a file, a gzipped file and standard input give the same report', async () => {
  const { cwd, read } = folderWith({ plain: CAPTURE, packed: gzipSync(CAPTURE), 'plain.html': 'an older page' });
  await Promise.all([
    succeed(command('plain', 'plain.html'), { cwd }),
    succeed(command('packed', 'packed.html'), { cwd }),
    succeed(command('-', 'piped.html'), { cwd, input: gzipSync(CAPTURE) }),
  ]);
  const [plain, ...others] = ['plain', 'packed', 'piped'].map((name) => dataIn(read(`${name}.html`)));
  assert.equal(plain.packets, 12);
  for (const other of others) assert.deepEqual(other.connections, plain.connections);
});

test('a truncated or damaged capture gives what it has, and says so', async () => {
  const files = {
    cut: CAPTURE.subarray(0, -10),
    packed: gzipSync(CAPTURE, { level: 0 }).subarray(0, -30),
    damaged: Buffer.concat([CAPTURE, Buffer.alloc(64, 0xff)]),
  };
  const { cwd, read } = folderWith(files);
  for (const name of Object.keys(files)) {
    const { stderr } = await succeed(command(name, 'out.html'), { cwd });
    const { packets, notices } = dataIn(read('out.html'));
    assert.equal(packets, name === 'damaged' ? 12 : 11);
    for (const text of [stderr, notices[0]]) assert.match(text, name === 'damaged' ? /is damaged at/ : /is truncated/);
  }
});

test('cut packets are called cut, and give neither a green tick nor a made-up reason', needs('editcap'), async () => {
  const { cwd, read } = folderWith({});
  async function cutTo(length, name) {
    await succeed(['editcap', '-s', length, inProject(`test/captures/${name}.pcap`), `${name}${length}`], { cwd });
    const { stderr } = await succeed(command(`${name}${length}`, `${name}${length}.html`), { cwd });
    const { notices, connections } = dataIn(read(`${name}${length}.html`));
    for (const text of [stderr, notices.join()]) assert.match(text, /packets? cut .*Capture 200 bytes/);
    assert.doesNotMatch(notices.join(), /no RoCE|other traffic/);
    return connections.map(({ health, findings }) => (health === Health.Clean ? 'clean' : findings[0].text)).join();
  }
  const cuts = [
    cutTo(96, 'cm-reject-v6'),
    cutTo(60, 'cm-reject-v6'),
    cutTo(96, 'cm-reject-v4'),
    cutTo(54, 'rc-access-nak-v4'),
  ];
  const [v6, beforePorts, v4, nak] = await Promise.all(cuts);
  assert.deepEqual([v6, beforePorts], ['', '']);
  assert.match(v4, /rejected the connection: the capture cut off its reason/);
  assert.match(nak, /cut before it says ACK or NAK/);
});

/** With a time of its own, and padded to eight bytes. */
function erfRecord(type, packet, index, extensions = 0) {
  const headers = Array.from({ length: extensions }, (_, at) =>
    words(at + 1 < extensions ? 0x83000000 : 0x03000000, 0),
  );
  const body = Buffer.concat([...headers, Buffer.alloc(type === 21 ? 0 : 2), packet]);
  const length = 16 + Math.ceil(body.length / 8) * 8;
  const time = Buffer.alloc(8);
  time.writeBigUInt64LE((1_600_000_000n << 32n) + (BigInt(index) << 30n));
  const head = words(((type | (extensions ? 0x80 : 0)) << 24) | 0x40000 | length, packet.length);
  return Buffer.concat([time, head, body], length);
}

test('Ethernet in ERF is read like any other, as tshark reads it', needs('tshark'), async () => {
  const packets = [there(send(7, 1, 100)), back(ack(9, 1)), there(send(7, 2)), back(ack(9, 2, 0x62))];
  const frames = packets.map((packet) => ethernet('0800', packet));
  const records = frames.map((each, index) => erfRecord([2, 2, 11, 16][index], each, index, index % 3));
  const { cwd, read } = folderWith({ erf: pcap(records, { linkType: 197 }) });
  await succeed(command('erf', 'out.html'), { cwd });
  const { connections } = await reportOf(pcap(frames, { linkType: 1, step: 250e6 }));
  assert.deepEqual(dataIn(read('out.html')).connections, JSON.parse(JSON.stringify(connections)));
  const fields = ['-T', 'fields', '-e', 'frame.time_relative', '-e', 'infiniband.bth.psn'];
  const { stdout } = await succeed(['tshark', '-r', 'erf', ...fields], { cwd });
  assert.deepEqual(
    stdout.trim().split(/\s/).map(Number),
    connections[0].rows.flatMap(({ time, psn }) => [time / 1e6, psn]),
  );
});

test('a refusal names its cause and changes no file', async () => {
  const files = {
    capture: CAPTURE,
    other: CAPTURE,
    text: 'hello',
    empty: '',
    bad: gzipSync(CAPTURE).fill(7, 10),
    page: 'old',
    radio: pcap([Buffer.alloc(60)], { linkType: 105 }),
    infiniband: pcap([erfRecord(21, Buffer.alloc(60), 0)], { linkType: 197 }),
  };
  const { cwd, read } = folderWith(files);
  symlinkSync('capture', join(cwd, 'soft'));
  linkSync(join(cwd, 'capture'), join(cwd, 'hard'));
  const inShell = (script, words) => ['sh', '-c', script, 'sh', ...words];
  const refusals = [
    ...['./capture', 'soft', 'hard'].map((out) => [command('capture', out), /it is the capture itself/]),
    [inShell('exec "$@" < capture', command('-', 'capture')), /it is the capture itself/],
    [command('capture', 'other'), /cannot write other: it holds a capture/],
    [command('capture', '.'), /it is a folder/],
    [command('capture', 'no/page'), /cannot write no\/page: no such file/],
    [command('missing', 'page'), /cannot read missing: no such file/],
    [command('text', 'page'), /cannot read text: it is not a pcap/],
    [command('radio', 'page'), /cannot read radio: it has link type 105, and only Ethernet/],
    [command('infiniband', 'page'), /link type 197 \(ERF .*native InfiniBand/],
    [command('empty', 'page'), /it is empty/],
    [command('bad', 'page'), /gzip data is damaged/],
    [inShell('ulimit -f 8; exec "$@"', command('capture', 'page')), /cannot write page: file too large/],
  ];
  await Promise.all(
    refusals.map(async ([words, cause]) => {
      const { code, stderr } = await run(words, { cwd });
      assert.match(stderr, cause);
      assert.equal(code, 1);
    }),
  );
  assert.deepEqual(readdirSync(cwd).sort(), [...Object.keys(files), 'soft', 'hard'].sort());
  for (const [name, bytes] of Object.entries(files)) assert.deepEqual(read(name), Buffer.from(bytes));
});

test(
  'a million packets of refused connections take under 500 MB, and the page stays small',
  needs('time'),
  async () => {
    const { cwd, read } = folderWith({});
    await pipeline(mix('refusals', 1_000_000), createWriteStream(join(cwd, 'large')));
    const { stderr } = await succeed(['time', '-f', '%M kB', ...command('large', 'out.html')], { cwd });
    assert.ok(Number(stderr.match(/(\d+) kB/)[1]) < 480_000, stderr);
    const page = String(read('out.html'));
    assert.ok(page.length < 5e6);
    assert.match(page, /<b>500,000<\/b> NAKs/);
    assert.match(page, /Left out: 499,500 connections/);
  },
);
