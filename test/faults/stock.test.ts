import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { countersOf, startOn } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, pingpong, rping, runPair, startPair } from '../support/pairs.js';
import { freshAddress } from '../support/processes.js';
import { needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';
import { dissect } from '../support/tshark.js';

const TOOLS = needs('ibv_rc_pingpong', 'rping', 'tshark', VERBS_HEADER);
const STORM = ['drop=3%', 'reorder=3%', 'duplicate=3%'];
const captureFile = () => join(scratchFolder(), 'out.pcapng');
const firings = ({ stderr }) => [...stderr.matchAll(/fault \S+ fired (\d+) time/g)].map((match) => Number(match[1]));

const PROGRAMS = {
  ibv_rc_pingpong: () => pingpong('rc', '-c'),
  rping: () => rping('-C', 20, '-S', 20_000),
  'checked-transfer': () => checkedTransfer({ ops: ALL_OPERATIONS.rc, sizes: [1, 20_000], iterations: 1, depth: 8 }),
};

for (const [name, program] of Object.entries(PROGRAMS)) {
  test(
    `${name} finishes under loss on one NIC, and under loss, reordering and duplication between two`,
    TOOLS,
    async () => {
      const [address, other] = [freshAddress(), freshAddress()];
      const [lossy, stormy] = await Promise.all([
        runPair(program(), { address }, { address, fault: 'drop=3%', seed: 1 }),
        runPair(program(), { address: other }, { address: freshAddress(), link: 'udp', fault: STORM, seed: 1 }),
      ]);
      assert.equal(firings(lossy.client).length, 1, lossy.client.stderr);
      assert.equal(firings(stormy.client).length, 3, stormy.client.stderr);
    },
  );
}

test('when all is lost, the pingpong ends with the retry error and rping with UNREACHABLE', TOOLS, async () => {
  const address = freshAddress();
  const clients = [pingpong('rc', '-e'), rping()].map(async (pair) => {
    const { server, client } = await startPair(pair, { address }, { address, fault: 'drop=100%' });
    await client.ended;
    server.kill();
    return client;
  });
  const [pinger, connector] = await Promise.all(clients);
  assert.match(pinger.stderr, /retry counter exceeded \(12\)/);
  assert.match(connector.output, /RDMA_CM_EVENT_UNREACHABLE/);
  assert.ok(pinger.code !== 0 && connector.code !== 0);
});

test('a capture shows the connection manager, NAKs, both copies of a duplicate, and each fault', TOOLS, async () => {
  const [address, capture] = [freshAddress(), captureFile()];
  const fault = ['drop,opcode=write,nth=2', 'duplicate,opcode=read,nth=1', 'corrupt,opcode=read_response,nth=9'];
  await runPair(rping('-S', 20_000), { address }, { address, fault, capture });
  const rows = await dissect(
    capture,
    'infiniband',
    '_ws.col.Info',
    'infiniband.bth.psn',
    'infiniband.aeth.syndrome',
    'frame.comment',
  );
  const marked = (action) => rows.filter((row) => row[3].startsWith(`verbwire fault: ${action} (`));
  for (const message of ['ConnectRequest', 'ConnectReply', 'ReadyToUse', 'DisconnectRequest']) {
    assert.ok(
      rows.some(([info]) => info.includes(message)),
      message,
    );
  }
  assert.deepEqual(
    ['drop', 'duplicate', 'corrupt'].map((action) => marked(action).length),
    [1, 1, 1],
  );
  const [[, lostPsn]] = marked('drop');
  assert.ok(
    rows.some(([, psn, syndrome]) => psn === lostPsn && syndrome === '96'),
    'a NAK asks for the lost packet',
  );
  const [[info, psn]] = marked('duplicate');
  assert.equal(rows.filter((row) => row[0] === info && row[1] === psn).length, 2);
  assert.deepEqual(await dissect(capture, '_ws.malformed && !frame.comment'), []);
});

test('another run on the same NIC notices nothing', TOOLS, async () => {
  const [address, capture] = [freshAddress(), captureFile()];
  const broken = { address, fault: ['drop=100%', 'link-down', 'device-fatal,after=100ms'], capture, strict: true };
  const holder = startOn(broken, ['sh', '-c', 'echo begun; cat'], { input: null });
  await holder.printed(/begun/);
  const { client } = await runPair(
    checkedTransfer({ ops: ALL_OPERATIONS.rc }),
    { address },
    { address, explain: true },
  );
  assert.equal(client.stderr, '');
  assert.equal((await countersOf({ address })).completer_retry_err, 0);
  holder.child.stdin.end();
  await holder.succeeded();
  assert.deepEqual(await dissect(capture, 'frame'), []);
});

test('a stock program meets failing verbs and completions, and hears why', TOOLS, async () => {
  const address = freshAddress();
  const refused = await startOn({ address, fault: 'fail,verb=create_qp,errno=EPERM', explain: true }, [
    'ibv_rc_pingpong',
  ]).ended;
  assert.match(refused.stderr, /Couldn't create QP/);
  assert.deepEqual(refused.stderr.match(/a call is refused.*/g), [
    'a call is refused with EPERM: create_qp: the fault rule "fail,verb=create_qp,errno=EPERM" made it fail',
  ]);

  const fault = 'complete,status=rem_access_err,nth=10';
  const { server, client } = await startPair(pingpong('rc'), { address }, { address, fault, explain: true });
  await client.ended;
  server.kill();
  assert.match(client.stderr, /Failed status remote access error \(10\)/);
  assert.match(client.stderr, /send completes with rem_access_err \(status 10\): the fault rule/);
});

test('a full disk stops the capture and not the program', TOOLS, async () => {
  const address = freshAddress();
  const { client } = await runPair(pingpong('rc'), { address }, { address, capture: '/dev/full' });
  assert.match(client.stderr, /the capture stops after 0 packets: no space left on device/);
});

test('a capture is readable after its program and its launcher are killed', TOOLS, async () => {
  const [address, capture] = [freshAddress(), captureFile()];
  const { server, client } = await startPair(pingpong('rc', '-e', '-n', 1e6), { address }, { address, capture });
  while ((await countersOf({ address }).catch(() => ({ rdma_sends: 0 }))).rdma_sends < 100 && !client.hasEnded);
  client.kill();
  server.kill();
  await Promise.all([client.ended, server.ended]);
  assert.equal((await dissect(capture, 'infiniband && frame.number <= 100')).length, 100);
});
