import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import { test } from 'node:test';
import fc from 'fast-check';
import { open } from 'verbwire';
import { RING_BYTES, RingReader, RingWriter } from '../../dist/links/rings.js';
import { SharedMemoryLinks } from '../../dist/links/shared-memory.js';
import { Gid } from '../../dist/model/gid.js';
import { ALL_RIGHTS, twoSides } from '../faults/support.js';
import { countDuring } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, runPair } from '../support/pairs.js';
import { freshAddress, start, until } from '../support/processes.js';
import { inProject, needs, VERBS_HEADER } from '../support/tools.js';

test('a ring gives back every frame that it took, in order, however the two sides take turns', () => {
  const turn = fc.record({
    frames: fc.integer({ min: 1, max: 120 }),
    words: fc.integer({ min: 4, max: 1039 }),
    reads: fc.nat(2),
  });
  const property = fc.property(fc.array(turn, { minLength: 60, maxLength: 120 }), (turns) => {
    const buffer = new ArrayBuffer(RING_BYTES);
    const [writer, reader] = [
      new RingWriter(
        buffer,
        () => {},
        () => {},
      ),
      new RingReader(buffer, Gid.ZERO),
    ];
    const lengths = [];
    let read = 0;
    const readBatch = () => {
      if (reader.openBatch() === 0) return false;
      for (let at = reader.next(); at >= 0; at = reader.next(), read++) {
        assert.deepEqual(
          [reader.length, reader.bytes[at], reader.bytes[at + reader.length - 1]],
          [lengths[read], read & 255, read & 255],
        );
      }
      reader.release();
      return true;
    };
    for (const { frames, words, reads } of turns) {
      for (let count = 0; count < frames; count++) {
        const at = writer.append(4 * words);
        if (at >= 0) writer.bytes.fill((lengths.push(4 * words) - 1) & 255, at, at + 4 * words);
        else assert.ok(read < lengths.length, 'an empty ring has room');
      }
      if (!writer.isEmptyBatch) writer.commit();
      for (let count = 0; count < reads - (frames & 1); count++) readBatch();
    }
    reader.finish();
    while (readBatch());
    assert.equal(read, lengths.length);
  });
  fc.assert(property, { seed: 1, numRuns: 20 });
});

for (const link of ['auto', 'udp']) {
  test(`two embedded NICs with the link ${link} move 64 MiB each way at once, and lose no packet`, async (t) => {
    const { a, b, connect } = await twoSides(t, { forA: { link }, forB: { link } });
    connect();
    const [here, there, back, far] = [a, b, a, b].map(({ pd }) => pd.alloc(64 << 20, { access: ALL_RIGHTS }));
    const other = {
      a: a.pd.createQp({ type: 'rc', cq: a.qp.sendCq }),
      b: b.pd.createQp({ type: 'rc', cq: b.qp.sendCq }),
    };
    other.a.connect(other.b.endpoint);
    other.b.connect(other.a.endpoint);
    for (const { bytes } of [here, far]) randomFillSync(bytes);
    await Promise.all([a.qp.write(here, there.remote), other.a.read(back, far.remote)]);
    assert.ok(there.bytes.equals(here.bytes) && back.bytes.equals(far.bytes));
    const counters = a.device.counters();
    assert.deepEqual([counters.shm_sent_pkts > 0, counters.wire_sent_pkts > 0], [link === 'auto', link === 'udp']);
    assert.deepEqual([counters.send_err, b.device.counters().out_of_seq_request], [0, 0]);
  });
}

test('daemons use shared memory, but for the run that asks for datagrams', needs(VERBS_HEADER), async () => {
  const sides = [{ address: freshAddress() }, { address: freshAddress(), link: 'udp' }];
  const [auto, udp] = await countDuring(sides, () => runPair(checkedTransfer({ ops: ALL_OPERATIONS.rc }), ...sides));
  assert.deepEqual([auto.wire_sent_pkts, udp.shm_sent_pkts], [0, 0]);
  assert.ok(auto.shm_sent_pkts > 0 && udp.wire_sent_pkts > 0);
});

const SERVER = `
  import { open } from 'verbwire';
  const device = await open({ address: process.argv[1] });
  const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
  qp.connect(JSON.parse(process.argv[2]));
  console.log(JSON.stringify(qp.endpoint));
  for (;;) await qp.receive();`;

test("a peer's death gives the retry error, and its successor is reached through shared memory again", async () => {
  await using device = await open();
  const address = freshAddress();
  for (const round of [1, 2]) {
    const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
    const command = [process.execPath, '--input-type=module', '-e', SERVER, address, JSON.stringify(qp.endpoint)];
    const server = start(command, { cwd: inProject('.') });
    qp.connect(JSON.parse((await server.printed(/.*\n/))[0]), { timeout: 15 });
    const before = device.counters().shm_sent_pkts;
    await qp.send();
    assert.ok(device.counters().shm_sent_pkts > before, `round ${round}`);
    server.kill();
    await server.ended;
    await assert.rejects(qp.send(), { code: 'retry_exc_err' });
  }
});

test('a NIC that reads 256 rings is reached by datagrams, until one of its peers has gone', async (t) => {
  const clock = { now: 0 };
  const linksAt = (address) => {
    const links = new SharedMemoryLinks(address, clock);
    links.start();
    t.after(() => links.close());
    return links;
  };
  const address = Gid.parse(freshAddress());
  const busy = linksAt(address);
  const network = [...address.ip, ...Array(8).fill(0)];
  const peers = Array.from({ length: 257 }, (_, index) =>
    linksAt(new Gid([0xfd, 0, ...network, index >> 8, index & 255])),
  );
  const late = peers.pop();
  for (const peer of peers) {
    assert.ok(peer.ringTo(address));
    busy.pollSockets();
  }
  await until('all rings to be taken', () => busy.readers.length === 256);
  assert.equal(late.ringTo(address), undefined);

  peers[0].close();
  await until('a ring to go', () => busy.readers.length === 255);
  clock.now += 1000;
  assert.ok(late.ringTo(address));
});
