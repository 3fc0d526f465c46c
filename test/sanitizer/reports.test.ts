import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, describe, test } from 'node:test';
import { COMPILER, TWO_AT_ONCE } from '../stock/support.js';
import { holdNic, startOn } from '../support/nic.js';
import { perftest, pingpong, rping, runPair } from '../support/pairs.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';
import { address, bugs, sanitize } from './support.js';

const kindsOf = ({ findings }) => findings.map(({ kind }) => kind);

describe('the sanitizer', { ...COMPILER, ...TWO_AT_ONCE }, () => {
  before(() => holdNic({ address }));

  test('a finding has the lines of the post and of the registration, once for a loop', async () => {
    const source = readFileSync(inProject('test/programs/bugs.c'), 'utf8').split('\n');
    const start = source.indexOf('CASE(remapped) {');
    const lineOf = (text) => 1 + source.findIndex((line, index) => index > start && line.includes(text));
    const { stderr, findings, code } = await sanitize({}, 'sh', '-c', `${bugs()} buggy remapped; exit 3`);
    const frame = (text) => `#\\d remapped \\S+/bugs.c:${lineOf(text)}\n`;
    const parts = ['ERROR: stale-region: a send', 'posted at:', frame('i < 5'), 'registered at:', frame('new_region')];
    assert.match(stderr, new RegExp([...parts, 'SUMMARY: stale-region, 5 times'].join('.*'), 's'));
    assert.deepEqual([code, findings.length, findings[0].related[0].role], [3, 1, 'registered']);
  });

  test('findings are suppressed by kind, function and library, also from a file', async () => {
    const suppressions = join(scratchFolder(), 'rules');
    writeFileSync(suppressions, '\ufeff# ours\r\n\r\n Missing_Fence : unf*ed # why\r\n*:libibverbs\r\n');
    const suppress = ['buffer-changed:changed', 'read-depth:changed_unsignaled'];
    const command = [bugs(), 'buggy', 'changed', 'changed_unsignaled', 'unfenced', 'remapped'];
    const some = await sanitize({ suppressions, suppress }, ...command);
    assert.deepEqual([some.code, kindsOf(some)], [66, ['buffer-changed']]);
    const all = await sanitize({ suppressions, suppress: 'buffer-changed' }, ...command);
    assert.deepEqual([all.code, all.stderr], [0, 'verbwire: 4 findings suppressed\n']);
  });

  test('wrong suppressions are refused', async () => {
    for (const [options, reason] of [
      [{ sanitize: true, suppress: 'stale-regoin:x' }, /did you mean stale-region/],
      [{ sanitize: true, suppressions: '/dev/zero' }, /more than 1048576 bytes/],
      [{ suppress: '*' }, /need --sanitize/],
    ]) {
      const { code, stdout, stderr } = await startOn({ address, ...options }, ['echo', 'ran']).ended;
      assert.match(stderr, reason);
      assert.deepEqual([code, stdout], [1, '']);
    }
  });

  test("a program's own userfaultfd comes first", async () => {
    const { code, stderr } = await sanitize({}, bugs(), 'correct', 'own_userfaultfd');
    assert.match(stderr, /cannot find stale-region in a process that has a userfaultfd of its own/);
    assert.equal(code, 0);
  });

  test('valgrind takes what the NIC has delivered for initialised, and no more', needs('valgrind'), async () => {
    const program = `valgrind -q --error-exitcode=9 ${bugs()}`;
    const { stderr } = await sanitize(
      {},
      'sh',
      '-c',
      `${program} correct delivered && echo clean >&2; ${program} buggy delivered`,
    );
    const [correct, buggy] = stderr.split('clean\n');
    assert.doesNotMatch(correct, /==\d+==/);
    assert.equal(buggy.match(/depends on uninitialised/g).length, 3, buggy);
  });

  const STOCK = { pingpong: pingpong('rc', '-c'), perftest: perftest('ib_send_bw', '-b', '-s', 4096), rping: rping() };
  for (const [name, pair] of Object.entries(STOCK))
    test(`${name} has no finding`, needs('ib_send_bw', 'rping'), () => runPair(pair, { address, sanitize: true }));
});
