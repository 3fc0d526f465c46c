import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { CASES } from '../../dist/testing/cases/index.js';
import { run, VERBWIRE } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';

/** docs/testing.md has the evidence for each. They are left out here, since many fail only by their time limit. */
const DEVIATIONS = [
  'errors: loc_prot_err(: (.. send|RC write|only the last)| and)',
  'errors: loc_len_err',
  'windows: .*(before its start|past its end|a send with invalidate)',
  'keys: a zero-based',
  'srq: (its receives use|.*qp_last_wqe_reached)',
  'events: (comm_est|qp_access_err|qp_req_err|sq_drained: it waits)',
  'states: (sqd holds|.. flushes what is posted|.. goes on receiving)',
  'datagrams: a Q_Key with its top bit',
  'multicast: (?!only)',
].join('|');

const SECONDS = 600;

test(
  "the kernel's Soft-RoCE passes all but its known deviations",
  needs('qemu-system-x86_64', NAMESPACES),
  async () => {
    const scratch = scratchFolder();
    const check = [...VERBWIRE, 'check', '--provider', 'system', '--json', '--only', `^(?!${DEVIATIONS})`];
    const command = `${check.map((word) => `'${word}'`).join(' ')} > "$SCRATCH/report.json"`;
    const guest = await run([inProject('test/tools/rxe-guest'), '-t', SECONDS, '-s', scratch, command], {
      seconds: SECONDS + 30,
    });
    assert.ok(guest.code <= 1, guest.output);
    const { passed, skipped, cases } = JSON.parse(readFileSync(join(scratch, 'report.json'), 'utf8'));
    assert.deepEqual(
      cases.filter(({ status }) => status === 'failed'),
      [],
    );
    assert.equal(CASES.length - passed - skipped, 34);
    assert.ok(skipped <= 1);
  },
);
