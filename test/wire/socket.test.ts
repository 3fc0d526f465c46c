import assert from 'node:assert/strict';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { Frames } from '../../dist/links/frames.js';
import { UdpLink } from '../../dist/links/udp.js';
import { newCounters } from '../../dist/model/counters.js';
import { Gid } from '../../dist/model/gid.js';
import { encodeFrame, frameLength } from '../../dist/wire/codec.js';
import { Packet } from '../../dist/wire/packet.js';
import { twoSides } from '../faults/support.js';
import { ALL_OPERATIONS, checkedTransfer, rping, runPair } from '../support/pairs.js';
import { newNetwork } from '../support/places.js';
import { freshAddress, start, succeed, until } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';
import { dissect } from '../support/tshark.js';

const TOOLS = needs(
  NAMESPACES,
  'dumpcap',
  'tshark',
  'ethtool',
  'rping',
  VERBS_HEADER,
  '/usr/lib/python3/dist-packages/scapy',
);

test('on the real socket scapy agrees with every ICRC, and tshark finds nothing malformed', TOOLS, async () => {
  const place = await newNetwork();
  const [onWire, own] = ['wire.pcap', 'own.pcapng'].map((name) => join(scratchFolder(), name));
  // Without this, a capture on lo shows a segmented send unsplit.
  await place.shell('ethtool -K lo tx-udp-segmentation off');
  const sniffer = start(place.wrap(['dumpcap', '-q', '-P', '-i', 'lo', '-f', 'udp', '-w', onWire]));
  await sniffer.printed(/File:/);

  const sides = ['127.0.0.2', '127.0.0.3'].map((address) => ({ address, link: 'udp', place }));
  await Promise.all([
    runPair(rping(), sides[0], { ...sides[1], capture: own }),
    ...['rc', 'uc', 'ud'].map((type) =>
      runPair(
        checkedTransfer({
          type,
          ops: ALL_OPERATIONS[type],
          sizes: type === 'ud' ? 1001 : [1, 20_001],
          iterations: 1,
          depth: 2,
        }),
        ...sides,
      ),
    ),
  ]);
  await place.shell(`bash -c 'echo -n the-end >/dev/udp/127.0.0.9/9'`);
  await until('the sniffer to catch up', () => readFileSync(onWire).includes('the-end'));
  sniffer.kill('SIGINT');
  await sniffer.ended;

  const scapy = async (file) =>
    (await succeed(['/usr/bin/python3', inProject('test/programs/check-icrc.py'), file])).stdout.split(' ').map(Number);
  const [[right, wrong, largestId], [ownRight, ownWrong]] = await Promise.all([scapy(onWire), scapy(own)]);
  assert.deepEqual([wrong, ownWrong], [0, 0]);
  assert.ok(right > 200 && ownRight > 50 && largestId > 0, `${right}, ${ownRight}, ${largestId}`);
  assert.deepEqual(await dissect(onWire, 'udp.port == 4791 && (_ws.malformed || !infiniband)', '_ws.col.Info'), []);
});

test('malformed, truncated and foreign packets are counted and dropped', async (t) => {
  const { a, b, connect } = await twoSides(t, { forA: { link: 'udp' }, forB: { link: 'udp' } });
  connect();
  const plain = createSocket('udp4').bind(0, '127.0.0.1');
  await once(plain, 'listening');
  const stranger = new UdpLink(Gid.parse(freshAddress()));
  t.after(() => plain.close());
  t.after(() => stranger.close());

  const sendSealed = (change, cut = 0) => {
    const [packet, frames] = [new Packet(), new Frames(8192, 1)];
    packet.begin(0x0a, b.qp.qpn, a.qp.endpoint.psn);
    change(packet);
    encodeFrame(frames.arena.view, 0, packet);
    frames.append(frameLength(packet) - cut, stranger.address, Gid.parse(b.device.address));
    stranger.send(frames, newCounters());
  };
  for (const length of [0, 3, 17, 9000]) plain.send(Buffer.alloc(length), 4791, b.device.address);
  plain.send(Buffer.alloc(64, 1), 4791, b.device.address);
  sendSealed(() => {}, 8);
  sendSealed((packet) => packet.begin(0x1f, b.qp.qpn, 0));
  sendSealed(() => {});
  sendSealed((packet) => Object.assign(packet, { qpn: 0x4242 }));
  sendSealed((packet) => Object.assign(packet, { pkey: 0x1234 }));

  await until('all to arrive', () => b.device.counters().wire_rcvd_pkts === 10);
  const { malformed_pkts, icrc_err, foreign_pkts, bad_pkey, rcvd_pkts } = b.device.counters();
  assert.deepEqual([malformed_pkts, icrc_err, foreign_pkts, bad_pkey, rcvd_pkts], [6, 1, 2, 1, 0]);
  await a.qp.write(a.memory, b.memory.remote);
});

test('a link whose first send was one frame sends a larger batch whole', async (t) => {
  const [from, to] = [0, 1].map(() => new UdpLink(Gid.parse(freshAddress())));
  t.after(() => from.close());
  t.after(() => to.close());
  const counters = newCounters();
  for (const count of [1, 8]) {
    const frames = new Frames(8192, count);
    // Frames that grow cannot be segments of one send.
    for (let index = 0; index < count; index++) frames.append(32 + 4 * index, from.address, to.address);
    from.send(frames, counters);
  }
  const lengths = [];
  await until('all nine', () => {
    const frames = to.receive(counters);
    return lengths.push(...(frames?.items.slice(0, frames.count).map(({ length }) => length) ?? [])) >= 9;
  });
  assert.deepEqual(lengths, [32, 32, 36, 40, 44, 48, 52, 56, 60]);
});
