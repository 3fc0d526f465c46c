import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';
import { ASAN_RUNTIME } from '../fuzz/sanitized.js';
import { LIBMANA } from '../mana/support.js';
import { COMPILER } from '../stock/support.js';
import { holdNic } from '../support/nic.js';
import { needs, ON_RDMA_CORE_65 } from '../support/tools.js';
import { address, bugs, caseOf, sanitize } from './support.js';

/** The cases of test/programs/bugs.c, each with its kind and count. */
const BUGS = {
  remapped: 'stale-region 5',
  cached_registration: 'stale-region 1',
  dropped_under_peer: 'stale-region 1',
  other_file: 'stale-region 1',
  changed: 'buffer-changed 5',
  changed_unsignaled: 'buffer-changed 1',
  changed_unless_inline: 'buffer-changed 1',
  changed_beside_receive: 'buffer-changed 1',
  changed_before_destruction: 'buffer-changed 1',
  changed_before_exit: 'buffer-changed 1',
  unfenced: 'missing-fence 1',
  unpolled_read: 'missing-fence 1',
  fenced_elsewhere: 'missing-fence 1',
  deep_reads: 'read-depth 1',
  unpaced_reads: 'read-depth 1',
  overrun: 'cq-overrun 1',
  unacked: 'unacked-events 1',
  unacked_async: 'unacked-events 1',
  never_signaled: 'never-signaled 1',
  swapped_lkey: 'wrong-key 1',
  swapped_rkey: 'wrong-key 1',
};
const FREED = {
  freed_before_send: 'freed-memory 1',
  freed_before_poll: 'freed-memory 1',
  freed_under_peer: 'freed-memory 1',
};
const SUSPICIOUS = [
  'protected_and_forked',
  'grown',
  'deregistered_early',
  'acked_by_thread',
  'threads_reuse_addresses',
];

/** Debian's provider for rxe loses completions in `ibv_next_poll`. */
const EXTENDED = { EXTENDED: '1', ...ON_RDMA_CORE_65 };

/** Each with the cases that its device or provider has no means for. */
const DEVICES = {
  rxe: [{}, []],
  'rxe, extended, between packets': [{ env: EXTENDED, fault: 'duplicate,every=3' }, []],
  mlx5: [{ adapter: 'mlx5' }, []],
  'mlx5, extended': [{ adapter: 'mlx5', env: EXTENDED }, []],
  mana: [{ adapter: 'mana', env: ON_RDMA_CORE_65 }, ['changed_unless_inline']],
  efa: [
    { adapter: 'efa', env: ON_RDMA_CORE_65 },
    [
      'changed_unsignaled',
      'changed_before_exit',
      'unfenced',
      'fenced_elsewhere',
      'deep_reads',
      'unpaced_reads',
      'unacked_async',
      'never_signaled',
      'deregistered_early',
    ],
  ],
};

async function checkCases(side, program, expected, suspicious = []) {
  const names = Object.keys(expected);
  const [buggy, correct] = await Promise.all([
    sanitize(side, program, 'buggy', ...names),
    sanitize(side, program, 'correct', ...names, ...suspicious),
  ]);
  assert.deepEqual([correct.code, correct.findings], [0, []], correct.stderr);
  const found = buggy.findings.map((finding) => `${caseOf(finding)}: ${finding.kind} ${finding.count}`);
  assert.deepEqual(found.sort(), names.map((name) => `${name}: ${expected[name]}`).sort());
  assert.equal(buggy.code, 66, buggy.stderr);
}

describe('each bug is found, and its correct twin is not', { ...COMPILER, ...LIBMANA, ...needs(ASAN_RUNTIME) }, () => {
  before(() => holdNic({ address }));

  for (const [name, [side, lacking]] of Object.entries(DEVICES)) {
    const expected = Object.fromEntries(Object.entries(BUGS).filter(([name]) => !lacking.includes(name)));
    const suspicious = [...SUSPICIOUS, ...(side.adapter === 'mlx5' ? ['on_demand'] : [])].filter(
      (name) => !lacking.includes(name),
    );
    test(`on ${name}`, () => checkCases(side, bugs(), expected, suspicious));

    const env = { ...side.env, ASAN_OPTIONS: 'detect_leaks=0' };
    test(`with AddressSanitizer on ${name}`, () => checkCases({ ...side, env }, bugs('-fsanitize=address'), FREED));
  }
});
