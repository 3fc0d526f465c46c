import assert from 'node:assert/strict';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { parseFaults } from '../../dist/nic/faults/rules.js';
import { freshAddress, run, succeed, underRun } from '../support/processes.js';
import { scratchFolder } from '../support/tools.js';

const meaning = (rule) => ({ ...parseFaults([rule])[0], text: '' });

test('a rule as people type it means the same as a clean one', () => {
  for (const [clean, ...typed] of [
    ['drop=2%', ' DROP = 2 % ', 'drop=0.02', 'drop,chance=2%', 'drop=2.0%,', 'drop=2\u00a0%\r'],
    ['corrupt=0.1%', 'Corrupt=0,1%', 'corrupt=.1%'],
    ['delay=5ms', 'delay = 5 MS', 'delay=5000us', 'delay=5000µs', 'delay=0.005s'],
    ['link-down,after=2s,for=500ms', 'Link Down, for = 500 ms, after = 2 s', 'link_down,after=2000ms,for=0.5s'],
    [
      'fail,verb=create_qp,nth=3,errno=ENOMEM',
      'fail, verb=ibv_create_qp, nth=3, errno=enomem',
      'fail,verb=create-qp,nth=3,errno=12',
    ],
    ['complete,status=rem_access_err', 'complete,status=IBV_WC_REM_ACCESS_ERR', 'complete,status=10'],
    ['complete,status=general_err', 'complete,status=ibv-wc-general-err'],
  ]) {
    for (const rule of typed) assert.deepEqual(meaning(rule), meaning(clean), rule);
  }
});

test('a wrong rule is refused with its cause, and the nearest right spelling', () => {
  for (const [rule, message] of [
    ['dorp=2%', /"dorp" is not an action; did you mean drop\?/],
    ['drop,opcde=ack', /did you mean opcode\?/],
    ['drop,opcode=akc', /did you mean ack\?/],
    ['fail,verb=creat_qp', /did you mean create_qp\?/],
    ['fail,verb=reg_mr,errno=ENOMEN', /did you mean ENOMEM\?/],
    ['complete,status=rem_acess_err', /did you mean rem_access_err\?/],
    ['complete,status=success', /not an error status/],
    ['drop=2', /such as 2%/],
    ['drop=101%', /from 0% to 100%/],
    ['drop=-1%', /not a chance/],
    ['drop=', /has no value/],
    ['delay=5', /with its unit/],
    ['delay', /lacks its delay/],
    ['fail', /lacks its verb/],
    ['drop,nth=0', /whole number from 1/],
    ['drop=1%,chance=2%', /given twice/],
    ['device-fatal=1', /takes no value/],
    ['link-down,every=2', /not a key of link-down/],
    ['drop=2%,delay=5ms', /"delay=5ms" begins another rule/],
    ['drop=2% reorder=1%', /"reorder=1%" begins another rule/],
    ['drop=2%;link-down', /"link-down" begins another rule/],
    ['fail,verb=ibv_post_send', /cannot be refused; write, for example, complete,/],
    ['', /not an action/],
    ['d'.repeat(1e6), /at most 256 characters/],
  ]) {
    assert.throws(() => parseFaults([rule]), { code: 'EINVAL', message }, rule.slice(0, 40));
  }
});

test('run refuses a wrong rule in one line, before it starts the program or writes the capture', async () => {
  const [marker, capture] = ['ran', 'out.pcapng'].map((name) => join(scratchFolder(), name));
  const { code, stderr } = await run(
    underRun({ address: freshAddress(), fault: 'dup\x1b=1%', capture }, 'touch', marker),
  );
  assert.equal(code, 1);
  assert.match(stderr, /^verbwire: in the fault rule "dup\\u001b=1%", .*\n$/);
  assert.ok(!existsSync(marker) && !existsSync(capture));
});

test('run warns of a rule that never fired, and keeps the exit status', async () => {
  const { stderr } = await succeed(underRun({ address: freshAddress(), fault: 'drop=2%', seed: 7 }, 'true'));
  assert.equal(stderr, 'verbwire: warning: fault drop=2% never fired\nverbwire: the faults had --seed 7\n');
});

test('a command that is not found leaves an earlier capture as it was', async () => {
  const capture = join(scratchFolder(), 'out.pcapng');
  writeFileSync(capture, 'earlier');
  assert.equal((await run(underRun({ address: freshAddress(), capture }, 'no-such-program'))).code, 127);
  assert.equal(readFileSync(capture, 'utf8'), 'earlier');
});
