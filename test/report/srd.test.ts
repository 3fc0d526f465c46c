import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Health } from '../../dist/report/view/data.js';
import { A, back, countsOf, frame, ipv4, labelsOf, pcap, reportOf, there } from './support.js';

const [NEAR, FAR, NONCE] = [0x11, 0x12, 77];

const send = (psn, oldest = 0, to = FAR) => frame(0xe4, to, psn, [1, NEAR, NONCE, oldest, 0], 8);
const verdict = (psn, count, syndrome = 0x1f, from = FAR) =>
  frame(0xf1, NEAR, psn, [0, from, NONCE, 0, 0, (syndrome << 24) | count]);

async function onlyConnection(packets) {
  const { connections } = await reportOf(pcap(packets));
  assert.equal(connections.length, 1);
  return connections[0];
}

test('PSNs of SRD that overtake leave no gap, and one acknowledgement covers several', async () => {
  const found = await onlyConnection([there(send(2)), there(send(0)), there(send(1)), back(verdict(0, 3))]);
  assert.deepEqual(countsOf(found), { 'late packet': 2 });
  assert.equal(labelsOf(found).at(-1), '< ACK · PSN 0–2');
});

test('an answer to a later PSN does not hide that one has none', async () => {
  const packets = [there(send(0)), there(send(0)), there(send(0)), there(send(1)), back(verdict(1, 1))];
  const { health, findings } = await onlyConnection(packets);
  assert.equal(health, Health.Broken);
  assert.match(findings[0].text, /sent PSN 0 3 times, and no answer came.*resp_timeout_err/);
  assert.equal((await onlyConnection([...packets, back(verdict(0, 1))])).health, Health.Troubled);
});

test('in a capture of one direction, a sender that goes on was answered', async () => {
  const packets = [send(0), send(0), send(0), send(1, 1)].map((packet) => there(packet));
  assert.equal((await onlyConnection(packets)).health, Health.Troubled);
});

test('an RNR NAK is the end only if nothing is acknowledged after it', async () => {
  const packets = [there(send(0)), back(verdict(0, 1, 0x21))];
  assert.match((await onlyConnection(packets)).findings[0].text, /no receive posted for PSN 0.*rnr_retry_exc_err/);
  assert.equal((await onlyConnection([...packets, there(send(1, 1)), back(verdict(1, 1))])).health, Health.Troubled);
});

test('a queue pair that sends to itself finds its answers', async () => {
  const packets = [send(0, 0, NEAR), send(0, 0, NEAR), send(0, 0, NEAR), verdict(0, 1, 0x1f, NEAR)];
  assert.equal((await onlyConnection(packets.map((packet) => ipv4(A, A, packet)))).health, Health.Troubled);
});
