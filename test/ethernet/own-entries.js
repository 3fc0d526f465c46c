// Posts hand-built entries on a queue pair of the verbs API, with the package's exports alone.
import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import { open } from 'verbwire';
import { SendEntryBuilder, takeSendQueue } from 'verbwire/direct';

const device = await open({ provider: 'system' });
const pd = device.createPd();
const [source, target, copy] = [0, 1, 2].map(() =>
  pd.alloc(4096, { access: ['local_write', 'remote_write', 'remote_read'] }),
);
const newQp = () => pd.createQp({ type: 'rc', cq: device.createCq(), receiveCq: device.createCq(), maxSend: 8 });
const [qp, peer] = [newQp(), newQp()];
qp.connect(peer.endpoint);
peer.connect(qp.endpoint);

await assert.rejects(takeSendQueue(pd.createQp({ type: 'rc', cq: qp.sendCq })), /needs a receiveCq/);
// These leave the ids of promises in libmlx5's table, and the ring's indices away from 0.
for (let count = 0; count < 5; count++) await qp.write(source, target.remote);
qp.postSend({ opcode: 'write', local: source, remote: target.remote });
await assert.rejects(takeSendQueue(qp), /have not completed/);
await qp.sendCq.next();

const builder = new SendEntryBuilder(await takeSendQueue(qp));
await assert.rejects(qp.send(source), /has taken the send queue/);

async function post(entry) {
  const counter = builder.add(entry);
  builder.ring();
  const { status, id } = await qp.sendCq.next();
  builder.release(counter);
  assert.equal(id, 0n);
  return status;
}

// Enough to go round the ring several times.
for (let length = 1; length < 400; length += 3) {
  const data = randomFillSync(Buffer.alloc(length));
  const received = peer.receive(target);
  assert.equal(await post({ opcode: 'send', immediate: length, data }), 'success');
  assert.equal((await received).immediate, length);
  assert.deepEqual(target.bytes.subarray(0, length), data);
}

randomFillSync(source.bytes);
assert.equal(await post({ opcode: 'write', remote: target, data: [source] }), 'success');
assert.equal(await post({ opcode: 'read', remote: target, data: [copy] }), 'success');
assert.deepEqual(copy.bytes, source.bytes);
assert.equal(await post({ opcode: 'write', remote: { address: 0n, rkey: 1 }, data: [source] }), 'rem_access_err');
device.closeAll();
console.log('all arrived');
