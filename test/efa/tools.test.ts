// verbwire's own commands and options, on this adapter.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { Health } from '../../dist/report/view/data.js';
import { needsCluster } from '../cluster/support.js';
import { countsOf, labelsOf, reportOf } from '../report/support.js';
import { startOn, statOf, succeedOn } from '../support/nic.js';
import { succeed, VERBWIRE } from '../support/processes.js';
import { scratchFolder } from '../support/tools.js';
import { efaSide, LIBEFA, scenario, twoNics, VERSIONS } from './support.js';

const verbs = (...words) => scenario('efa-verbs', ...words);

async function startWaiting(side) {
  const program = startOn(side, verbs('waiting'), { input: null });
  await program.printed(/posted/);
  return program;
}

async function expectFlushed(program) {
  program.child.stdin.end('\n');
  const { stdout } = await program.succeeded();
  assert.deepEqual(stdout.match(/\d: status \d+/g).sort(), ['1: status 5', '2: status 5', '3: status 5']);
}

async function reportOn(side, command) {
  const capture = join(scratchFolder(), 'srd.pcapng');
  await succeedOn({ ...side, capture }, ...command);
  return reportOf(readFileSync(capture));
}

describe('on EFA', { ...LIBEFA, concurrency: 2 }, () => {
  test('stat and dump show the queues, and the death of the daemon flushes them', async () => {
    const side = efaSide();
    const program = await startWaiting(side);
    const { pid, processes } = await statOf(side);
    const [{ queuePairs }] = processes;
    assert.deepEqual(
      queuePairs.map(({ type, state }) => `${type} ${state}`),
      ['srd rts', 'srd rts'],
    );
    const { stdout } = await succeed([...VERBWIRE, 'dump', '--address', side.address]);
    assert.match(stdout, /sends, to CQ \d+: efa, 64 entries of 64 bytes, producer 3, consumer 3/);
    assert.match(stdout, /efa, 128 entries of 16 bytes, producer 1, consumer 0\n.*\n.*\n.*\n +length +333 /);
    process.kill(pid, 'SIGKILL');
    await expectFlushed(program);
  });

  test('a live rule unplugs the device', async () => {
    const program = await startWaiting(efaSide());
    await succeed([...VERBWIRE, 'fault', 'add', '--run', program.pid, 'unplug,device=efa_0']);
    await expectFlushed(program);
  });

  test('a rule fails one request, and the queue pair goes on', async () => {
    const side = efaSide({ env: VERSIONS[65], fault: 'complete,status=retry_exc_err,nth=2' });
    const { stdout } = await succeedOn(side, ...verbs('three'));
    assert.equal(stdout, 'send: status 0, vendor 0\nsend: status 20, vendor 13\nsend: status 0, vendor 0\n');
  });

  test('a sweep reaches each call, post and packet', needsCluster(), async () => {
    const { stdout } = await succeed([...VERBWIRE, 'sweep', '--adapter', 'efa', '--json', '--', ...verbs('to_itself')]);
    const { cases } = JSON.parse(stdout);
    assert.deepEqual(
      cases.filter(({ outcome }) => !['failed', 'recovered'].includes(outcome)),
      [],
    );
    const rules = cases.map(({ rule }) => rule.replace(/,stack=.*/, ''));
    for (const rule of ['fail,verb=create_ah', 'complete,status=retry_exc_err,opcode=send', 'unplug,opcode=send,nth=1'])
      assert.ok(rules.includes(rule), `${rules}`);
  });

  test('the report shows a lost send and its repetition', async () => {
    const { connections } = await reportOn(twoNics({ fault: 'drop,opcode=send,nth=2' }), verbs('three'));
    const [{ service, health }] = connections;
    assert.deepEqual([connections.length, service, health], [1, 'SRD', Health.Troubled]);
    assert.deepEqual(countsOf(connections[0]), { 'lost packet': 1, retransmission: 1, 'injected fault': 1 });
    const [send, ack] = [(psn) => `> SEND · 1 B · PSN ${psn}`, (psn) => `< ACK · PSN ${psn}`];
    assert.deepEqual(labelsOf(connections[0]), [send(0), ack(0), send(1), send(1), ack(1), send(2), ack(2)]);
  });

  test('it finds no fault with clean traffic', async () => {
    const { connections } = await reportOn(twoNics(), verbs('stream', 64));
    assert.deepEqual(
      connections.map(({ health }) => health),
      [Health.Clean],
    );
    assert.ok(labelsOf(connections[0]).some((label) => label.startsWith('< READ response')));
    const { bytes } = await reportOn(twoNics({ fault: 'drop,opcode=read,nth=1' }), verbs('stream', 64));
    assert.equal(bytes, connections[0].bytes, 'the answer to a read that was sent again is payload');
  });

  test('it names each refusal', async () => {
    const { connections } = await reportOn(twoNics(), verbs('errors'));
    const refusals = connections.flatMap(labelsOf).flatMap((label) => label.match(/^< (.*NAK.*) ·/)?.[1] ?? []);
    assert.deepEqual(
      refusals.map((name) => name.replace('NAK ', '')),
      [
        ...['RNR NAK', 'bad queue pair', 'remote access error', 'remote access error', 'invalid request'],
        ...['remote operation error', 'unknown peer', 'bad queue pair'],
      ],
    );
    assert.match(connections[0].findings[0].text, /refused a SEND .*That request alone gets rem_inv_rd_req_err/);
  });
});
