import assert from 'node:assert/strict';
import { createWriteStream, linkSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { run, succeed, VERBWIRE } from '../support/processes.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';
import { mix } from './mixes.js';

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

test('a refusal names its cause and changes no file', async () => {
  const files = {
    capture: CAPTURE,
    other: CAPTURE,
    text: 'hello',
    empty: '',
    bad: gzipSync(CAPTURE).fill(7, 10),
    page: 'old',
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
