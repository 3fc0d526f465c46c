/** What the fuzzer has found, each in its shortest form. */

import assert from 'node:assert/strict';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { MLX5_CREATE_QP } from '../../dist/adapters/mlx5/uverbs/abi.js';
import { beginRun, fetchSnapshot } from '../../dist/host/launcher/connection.js';
import * as abi from '../../dist/host/ucma/abi.js';
import { CREATE_QP, CREATED_QP, MULTICAST } from '../../dist/host/uverbs/abi.js';
import { CommandCode } from '../../dist/host/uverbs/command.js';
import { RING_BYTES, RingWriter } from '../../dist/links/rings.js';
import { nameFor } from '../../dist/links/shared-memory.js';
import { Gid } from '../../dist/model/gid.js';
import { PortSpace } from '../../dist/nic/cm/types.js';
import { Capture } from '../../dist/nic/observation/capture.js';
import { LocalSocket } from '../../dist/os/local-socket.js';
import { SharedMemory } from '../../dist/os/memory.js';
import { socketAddress } from '../../dist/os/udp.js';
import { untilEmpty } from '../stock/support.js';
import { freshAddress, until } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';
import { descriptorsOf } from './campaign.js';
import { Client } from './client.js';
import { BIND, CONNECT, CREATE, LISTEN, RESOLVE, ROUTE } from './connections.js';
import { Dice, Tally } from './dice.js';
import { Session } from './session.js';

async function hold(t) {
  const address = Gid.parse(freshAddress());
  const running = await beginRun(address, {});
  t.after(() => running.connection.close());
  return { ...running, address, pid: (await fetchSnapshot(address)).pid };
}

test('a plain file in the place of a TAP device or of a socket is let go, and the daemon lives', async (t) => {
  const { address, pid, connection } = await hold(t);
  const path = join(scratchFolder(), 'plain');
  const fd = openSync(path, 'w');
  connection.send({ type: 'attach', adapter: 'virtio', settings: {} }, { socket: fd });
  await connection.ask({ type: 'end' });
  (await beginRun(address, { adapter: 'mlx5' }, { tap: fd })).connection.close();
  closeSync(fd);
  await until('the daemon to close the file', () => !descriptorsOf(pid).includes(path));
  assert.equal((await fetchSnapshot(address)).pid, pid);
});

test('a capture file that can be neither written nor cut stops the capture alone', () => {
  const warnings = [];
  const fd = openSync(inProject('package.json'), 'r');
  new Capture(fd, { now: 0, refresh() {} }, 0, (text) => warnings.push(text));
  assert.match(warnings.join(), /^the capture stops after 0 packets/);
  assert.throws(() => closeSync(fd), { code: 'EBADF' });
});

test('a request to a listener whose user id is 0 goes with the listener', async (t) => {
  const { address, run } = await hold(t);
  const client = new Client(address, run, new Dice(0), new Tally());
  const file = client.open('rdma_cm');
  const [listener, id] = [0, 1].map(
    (uid) => client.cm(file, CREATE, abi.CREATE_ID, { uid, ps: PortSpace.Tcp }, abi.ID).id,
  );
  const addr = socketAddress(address.ip, 7471);
  client.cm(file, BIND, abi.BIND, { id: listener, addr });
  client.cm(file, LISTEN, abi.LISTEN, { id: listener });
  client.cm(file, RESOLVE, abi.RESOLVE_ADDRESS, { id, dst_addr: addr });
  client.cm(file, ROUTE, abi.RESOLVE_ROUTE, { id, timeout_ms: 1 });
  client.cm(file, CONNECT, abi.CONNECT, { id, conn_param: { valid: 1 } });
  await until('the request', async () => (await fetchSnapshot(address)).objects.connectionId === 3);
  client.close();
  await untilEmpty({ address: String(address) });
});

test('a client may leave with a hashing queue pair still attached to a multicast group', async (t) => {
  const { address, run, pid } = await hold(t);
  const client = new Client(address, run, new Dice(0), new Tally());
  const session = new Session(client, 'mlx5', address);
  session.createEnd('raw');
  // Of the other IP version than the NIC's, so that no socket joins it.
  const group = { qp_handle: session.spreader, gid: Gid.parse('ff0e::1').bytes };
  assert.ok(session.verb(CommandCode.AttachMulticast, MULTICAST, group));
  client.close();
  assert.equal((await untilEmpty({ address: String(address) })).pid, pid);
});

test('an empty mlx5 receive queue with entries of an impossible size is refused, and leaves nothing', async (t) => {
  const { address, run } = await hold(t);
  const client = new Client(address, run, new Dice(0), new Tally());
  const session = new Session(client, 'mlx5', address);
  const { part } = session.family.makeQp('rc', true);
  MLX5_CREATE_QP.write(part, 0, { rq_wqe_shift: 5000 });
  const fields = {
    qp_type: 2,
    pd_handle: session.pd,
    send_cq_handle: session.cqHandle,
    recv_cq_handle: session.cqHandle,
  };
  assert.equal(session.verb(CommandCode.CreateQp, CREATE_QP, fields, CREATED_QP, part), false);
  assert.equal((await fetchSnapshot(address)).objects.qp, 0);
  client.close();
});

test('a ring whose batches lead round in a circle is let go with its writer', async (t) => {
  const address = Gid.parse(freshAddress());
  const { connection } = await beginRun(address, { needsPort: true });
  t.after(() => connection.close());
  const { pid } = await fetchSnapshot(address);
  const [socket, memory] = [LocalSocket.connect(nameFor(address)), SharedMemory.create('circle', RING_BYTES)];
  const { words, batchAt } = new RingWriter(memory.map(0, RING_BYTES), () => {});
  // One batch fills the ring, so the next is the same again.
  words[batchAt >> 2] = RING_BYTES - batchAt;
  socket.send(Gid.parse(freshAddress()).bytes, [memory.fd]);
  memory.close();
  const isMapped = () => readFileSync(`/proc/${pid}/maps`, 'utf8').includes('memfd:circle');
  await until('the daemon to take the ring', isMapped);
  socket.close();
  await until('the daemon to let it go', () => !isMapped());
});
