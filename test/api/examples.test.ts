import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { closeSync, createReadStream, openSync, readdirSync, readFileSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { test } from 'node:test';
import { freshAddress, run, start, succeed } from '../support/processes.js';
import { scratchFolder } from '../support/tools.js';
import { example } from './support.js';

for (const [name, expected] of Object.entries({
  hello: 'hello\nworld\n',
  'queue-pairs': 'hello\nworld\n',
  counter: 'counter: 8000, different tickets: 8000\nunder the lock: 800\n',
  'key-value': 'square of 2: four\nsquare of 499: 249001\nsquare of 500: undefined\nthe server saw 501 messages\n',
})) {
  test(`the example ${name} prints what it should, and exits by itself`, async () => {
    assert.equal((await succeed(example(name))).output, expected);
  });
}

const PRINT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error("peak",process.resourceUsage().maxRSS))';

async function startCopy(source, destination) {
  const host = freshAddress();
  const side = (role, path) => {
    const [node, ...args] = example('copy-file', role, path, host);
    return start([node, '--import', PRINT_PEAK, ...args], { seconds: 300 });
  };
  const receiver = side('receive', destination);
  await receiver.printed(/waiting/);
  return [side('send', source), receiver];
}

async function sha256Of(path) {
  const hash = createHash('sha256');
  await pipeline(createReadStream(path, { highWaterMark: 1 << 20 }), hash);
  return hash.digest('hex');
}

for (const size of [0, 1, 9 * 2 ** 20 + 1, 2 ** 31]) {
  test(`copy-file moves ${size} bytes with the same SHA-256, in under 300 MB`, async () => {
    const [source, destination] = ['source', 'copy'].map((name) => join(scratchFolder(), name));
    // Noise with holes between, so that a large file is quick to make and yet no two of its mebibytes are alike.
    const file = openSync(source, 'w');
    for (let end = size; end > 0; end -= 1_000_003) {
      const noise = randomBytes(Math.min(end, 10_000));
      writeSync(file, noise, 0, noise.length, end - noise.length);
    }
    closeSync(file);

    const sides = await Promise.all((await startCopy(source, destination)).map((side) => side.succeeded()));
    const [digest, ofCopy] = await Promise.all([source, destination].map(sha256Of));
    assert.equal(ofCopy, digest);
    for (const { stdout } of sides) assert.equal(stdout, `${digest}\n`);
    assert.match(sides[0].stderr, /\[#{40}\] 100% /);
    const kibibytes = sides.reduce((sum, { stderr }) => sum + Number(/peak (\d+)/.exec(stderr)[1]), 0);
    assert.ok(1024 * kibibytes < 300e6, `the two sides took ${kibibytes} KiB together`);
  });
}

test('a copy that fails says why, and leaves the destination as it was', async () => {
  const folder = scratchFolder();
  const destination = join(folder, 'copy');
  writeFileSync(destination, 'old');
  const [sender, receiver] = await Promise.all((await startCopy(folder, destination)).map((side) => side.ended));
  assert.deepEqual([sender.code, receiver.code], [1, 1]);
  assert.match(sender.stderr, /copy-file: EISDIR/);
  assert.match(receiver.stderr, /copy-file: .* has disconnected/);
  assert.deepEqual([readdirSync(folder), readFileSync(destination, 'utf8')], [['copy'], 'old']);
  assert.match((await run(example('copy-file'))).stderr, /usage/);
});
