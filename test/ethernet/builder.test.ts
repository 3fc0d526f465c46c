import assert from 'node:assert/strict';
import { test } from 'node:test';
import { open } from 'verbwire';
import { SendEntryBuilder, takeSendQueue } from 'verbwire/direct';
import { startOn, succeedOn } from '../support/nic.js';
import { freshAddress } from '../support/processes.js';
import { compile, inProject, needs, VERBS_HEADER } from '../support/tools.js';
import { hex } from './traffic.js';

function fourBlocks() {
  const memory = { qpn: 0x1234, ring: Buffer.alloc(256), record: Buffer.alloc(8), register: Buffer.alloc(8) };
  return { ...memory, builder: new SendEntryBuilder(memory) };
}

const DC_SEND = {
  opcode: 'send',
  destination: { gid: hex('00000000 00000000 0000ffff 7f000001'), sourceGidIndex: 1, qpn: 0x77, key: 0xabcdn },
  data: [{ address: 0x7f00_0000_1000, length: 100, lkey: 0xcafe }],
};

test('a DC send is a control segment, an address vector and a pointer, and ringing shows it', () => {
  const { builder, ring, record, register } = fourBlocks();
  assert.equal(builder.add(DC_SEND), 0);
  const expected = hex(
    '0000000a 00123405 00000008 00000000' +
      '00000000 0000abcd 80000077 0000c000 00000000 00000000 00000040 00100000 00000000 00000000 0000ffff 7f000001' +
      '00000064 0000cafe 00007f00 00001000',
  );
  assert.deepEqual(ring.subarray(0, 80), expected);
  assert.deepEqual(record, Buffer.alloc(8));
  builder.ring();
  assert.deepEqual([record, register], [hex('00000000 00000002'), expected.subarray(0, 8)]);
});

test('a full ring takes no entry until one is released', () => {
  const { builder } = fourBlocks();
  assert.deepEqual([builder.add(DC_SEND), builder.add(DC_SEND), builder.add(DC_SEND)], [0, 2, -1]);
  assert.throws(() => builder.release(1), /no outstanding entry has the counter 1/);
  builder.release(0);
  assert.deepEqual([builder.add(DC_SEND), builder.add(DC_SEND)], [4, -1]);
});

test('a wrong entry is refused by name, and writes nothing', () => {
  const { builder, ring } = fourBlocks();
  for (const [change, message] of [
    [{ opcode: 'flush' }, /"send", "write", "read"/],
    [{ opcode: 'write' }, /need remote/],
    [{ data: Buffer.alloc(189) }, /inline data is 189; it must be an integer from 0 to 188/],
    [{ data: 'text' }, /data must be/],
    [{ destination: { ...DC_SEND.destination, gid: '127.0.0.1' } }, /gid must be a Uint8Array of 16 bytes/],
  ]) {
    assert.throws(() => builder.add({ ...DC_SEND, ...change }), message);
  }
  assert.deepEqual(ring, Buffer.alloc(256));
});

test("its entries go over DC from stock libmlx5's rings", needs('cc', VERBS_HEADER), async () => {
  const library = compile('test/programs/dc-ends.c', '-shared', '-fPIC', '-libverbs', '-lmlx5');
  const command = [process.execPath, inProject('test/ethernet/hand-written.js'), library];
  const { stdout } = await succeedOn({ address: freshAddress(), adapter: 'mlx5', seconds: 60 }, ...command);
  assert.equal(stdout, 'all arrived\n');
});

const OWN_ENTRIES = [process.execPath, inProject('test/ethernet/own-entries.js')];

test('its entries go out on a send queue that was taken from the verbs API', needs(VERBS_HEADER), async () => {
  const { stdout } = await succeedOn({ address: freshAddress(), adapter: 'mlx5', seconds: 60 }, ...OWN_ENTRIES);
  assert.equal(stdout, 'all arrived\n');
});

test('only an open queue pair on mlx5 has a send queue to take', needs(VERBS_HEADER), async () => {
  const { stderr } = await startOn({ address: freshAddress() }, OWN_ENTRIES).ended;
  assert.match(stderr, /rxe0 is not an mlx5 device/);
  using device = await open();
  const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
  await assert.rejects(takeSendQueue(qp), { code: 'EOPNOTSUPP' });
  await assert.rejects(takeSendQueue(device), /qp must be a queue pair/);
  qp.close();
  await assert.rejects(takeSendQueue(qp), { code: 'EBADF' });
});
