import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { renderPage } from '../../dist/report/page.js';
import { Health } from '../../dist/report/view/data.js';
import { CaptureError } from '../../dist/wire/capture/packet.js';
import { encodeCm } from '../../dist/wire/cm.js';
import { simulatedPair } from '../simulation/support.js';
import { inProject, scratchFolder } from '../support/tools.js';
import {
  ack,
  back,
  countsOf,
  ethernet,
  frame,
  hex,
  labelsOf,
  pcap,
  queuePairsOf,
  reportOf,
  send,
  there,
  words,
} from './support.js';

const kernelCapture = (name) => readFileSync(inProject(`test/captures/${name}`));
const connectionsOf = async (packets, options) => (await reportOf(pcap(packets, options))).connections;

/** The one connection that a simulated pair leaves in a capture. */
async function simulated(faults, act, options = {}) {
  const capture = join(scratchFolder(), 'out.pcapng');
  {
    using scene = await simulatedPair('rc', { nic: { faults, capture }, ...options });
    await act(scene);
  }
  const { connections } = await reportOf(readFileSync(capture));
  assert.equal(connections.length, 1);
  return connections[0];
}

const write = ({ a, b }) => a.qp.write(a.alloc(24_576), b.alloc(24_576).remote);

test("each of the kernel's captures is one connection, with the trouble that its name says", async () => {
  const troubles = {
    'cm-reject': { rejection: 1 },
    'rc-access-nak': { NAK: 1 },
    'rc-rnr-nak': { 'RNR wait': 3, retransmission: 3 },
  };
  for (const name of readdirSync(inProject('test/captures')).filter((each) => each.endsWith('.pcap'))) {
    const report = await reportOf(kernelCapture(name));
    assert.deepEqual([report.connectionCount, countsOf(report)], [1, troubles[name.slice(0, -8)] ?? {}], name);
  }
  const [rping] = (await reportOf(kernelCapture('cm-rping-v6.pcap'))).connections;
  assert.equal(rping.pairing, 'paired by the connection manager');
  assert.match(labelsOf(rping).join(), /^> CM REQ.*< CM REP.*> CM RTU.*< READ.*CM DREQ.*CM DREP/);
});

test('an injected loss, its NAK and the retransmission each get a row', async () => {
  const connection = await simulated(['drop,opcode=write,nth=3'], write);
  assert.deepEqual(countsOf(connection), { 'lost packet': 1, NAK: 1, retransmission: 4, 'injected fault': 1 });
  assert.deepEqual(
    labelsOf(connection).map((label) => label.replace(/ · PSN.*/, '')),
    [
      '> WRITE first · 8 KiB',
      '> WRITE middle · 4 KiB',
      '> WRITE last · 12 KiB',
      '< NAK sequence error',
      '> WRITE last · 16 KiB',
      '< ACK',
    ],
  );
  assert.deepEqual([connection.health, connection.bytes], [Health.Troubled, 24_576]);
});

test('a duplicate is no retransmission, and a reordered packet is not lost', async () => {
  const doubled = await simulated(['duplicate,opcode=write,nth=2'], write);
  assert.deepEqual([countsOf(doubled), doubled.bytes], [{ 'injected fault': 1 }, 24_576]);
  const reordered = countsOf(await simulated(['reorder,opcode=write,nth=2'], write));
  assert.deepEqual([reordered['late packet'], reordered['lost packet']], [1, undefined]);
});

test('a connection whose transfer failed is broken or ends unanswered, and no other is', async () => {
  const read = ({ a, b }) => a.qp.read(a.alloc(24_576), b.alloc(24_576).remote);
  const outcomes = new Set();
  for (let seed = 0; seed < 60; seed++) {
    let hasFailed = false;
    const transfer = async (scene) => {
      try {
        for (let round = 0; round < 4; round++) await Promise.all([write(scene), read(scene), write(scene)]);
      } catch {
        hasFailed = true;
      }
    };
    const faults = [`drop=${seed % 2 ? 5 : 45}%`, 'duplicate=3%', 'reorder=3%'];
    const { health, findings } = await simulated(faults, transfer, { seed });
    assert.equal(health === Health.Broken || /ends with no answer/.test(findings[0].text), hasFailed, `seed ${seed}`);
    outcomes.add(hasFailed);
  }
  assert.equal(outcomes.size, 2);
});

test('the first finding names the status that the program got', async () => {
  const failures = {
    retry_exc_err: [['drop'], write],
    rnr_retry_exc_err: [[], ({ a }) => a.qp.send(a.alloc(8))],
    rem_access_err: [[], ({ a, b }) => a.qp.write(a.alloc(9000), b.pd.alloc(9000, { access: ['remote_read'] }).remote)],
    rem_inv_req_err: [
      [],
      ({ a, b }) => Promise.all([a.qp.send(a.alloc(64)), b.qp.receive(b.alloc(8)).catch(() => {})]),
    ],
  };
  for (const [code, [faults, act]] of Object.entries(failures)) {
    const fails = (scene) => assert.rejects(act(scene), { code });
    const { findings } = await simulated(faults, fails, { connect: { rnrRetry: 2 } });
    assert.match(findings[0].text, new RegExp(`gets ${code} `));
  }
});

test('a NAK shows a loss behind the point of capture, and a gap one before it', async () => {
  const sends = (...psns) => psns.map((psn) => there(send(7, psn)));
  const recovery = [back(ack(9, 0, 0x60)), ...sends(0, 1), back(ack(9, 1))];
  const [atSender] = await connectionsOf([...sends(0xffffff, 0, 1), ...recovery]);
  assert.deepEqual(countsOf(atSender), { 'lost packet': 1, NAK: 1, retransmission: 2 });
  const [atReceiver] = await connectionsOf([...sends(0xffffff, 1), ...recovery]);
  assert.deepEqual(countsOf(atReceiver), { 'PSN gap': 1, NAK: 1, retransmission: 2 });
  assert.deepEqual([atSender.bytes, atReceiver.bytes], [24, 24]);
  const [missed] = await connectionsOf([...sends(1, 3), back(ack(9, 3))]);
  assert.match(missed.findings[0].text, /the capture missed them/);
});

test('whatever is lost before the point of capture, each PSN counts as payload once', async () => {
  const kinds = {
    sends: (psn) => there(send(7, psn, 64)),
    reads: (psn) => back(frame(0x10, 9, psn, [0x1f000000], 64)),
  };
  const losses = fc.array(fc.boolean(), { maxLength: 150, size: 'max' });
  const property = fc.asyncProperty(fc.constantFrom(...Object.values(kinds)), losses, async (packetOf, isLost) => {
    const [first, count, packets] = [0xffffe0, 60, []];
    // Go back N: each round begins at the first PSN that has not arrived in its turn.
    for (let [expected, sent] = [0, 0]; expected < count; ) {
      for (let psn = expected; psn < count; psn++) {
        if (isLost[sent++]) continue;
        packets.push(packetOf(first + psn));
        if (psn === expected) expected++;
      }
      if (expected < count && packetOf === kinds.sends) packets.push(back(ack(9, first + expected, 0x60)));
    }
    const { bytes, timeline } = await reportOf(pcap(packets));
    assert.deepEqual([bytes, timeline.bins.reduce((sum, [, fresh]) => sum + fresh, 0)], [64 * count, 64 * count]);
  });
  await fc.assert(property, { seed: 5, numRuns: 100 });
});

test('directions are paired by PSNs in mid-stream, and a guess is called one', async () => {
  const distinct = await connectionsOf([
    ...[back(ack(0x21, 499)), there(send(0x11, 500)), there(send(0x12, 900))],
    ...[back(ack(0x22, 900)), back(ack(0x21, 500))],
  ]);
  assert.deepEqual(distinct.map(queuePairsOf), ['0x11 0x21', '0x22 0x12']);
  const alike = await connectionsOf([
    there(send(0x11, 0)),
    there(send(0x12, 0)),
    back(ack(0x21, 0)),
    back(ack(0x22, 0)),
  ]);
  assert.deepEqual(alike.map(queuePairsOf), ['0x21 0x11', '0x22 0x12']);
  for (const { pairing } of alike) assert.match(pairing, /guess/);
});

test('ends that disagree on the first PSN are paired, and told so', async () => {
  const again = there(send(7, 5000));
  const [connection] = await connectionsOf([again, back(ack(9, 100, 0x60)), again, again]);
  assert.match(connection.findings[0].text, /expects PSN 100/);
});

test('one direction alone is clean, also with reads at an unknown MTU and a queue pair that is used anew', async () => {
  const read = frame(0x0c, 7, 1, [0, 0, 1, 8192]);
  const connections = await connectionsOf(
    [read, send(7, 9), send(7, 10), send(7, 0x500000)].map((each) => there(each)),
  );
  assert.deepEqual(
    connections.map(({ health, pairing }) => [health, pairing]),
    Array(2).fill([Health.Clean, 'one direction only']),
  );
});

test('a request of the connection manager that nobody answers is broken', async () => {
  const request = frame(0x64, 1, 0, [0x80010000, 1], 256);
  encodeCm('req', 1n, { localId: 3, qpn: 0x11, port: 7471 }).copy(request, 20);
  for (const snap of [1000, 100]) {
    const [connection] = await connectionsOf(Array(3).fill(there(request)), { snap });
    assert.match(connection.findings[0].text, /CM REQ.* was sent 3 times.*UNREACHABLE/);
  }
});

test('XRC, DC, UC and UD each have their own rules', async () => {
  const dc = (psn, episode) => there(frame(0xc4, 0x30, psn, [0, 0, 0x40, 1, episode, psn], 8));
  const ud = there(frame(0x64, 0x60, 1, [1, 0x70], 8));
  const connections = await connectionsOf([
    ...[there(frame(0xa4, 0x10, 5, [0x77], 8)), back(frame(0xb1, 0x20, 5, [0]))],
    ...[dc(1, 1), back(frame(0xd1, 0x40, 1, [0])), dc(50, 3), back(frame(0xd1, 0x40, 50, [0]))],
    ...[there(frame(0x24, 0x50, 1, [], 8)), there(frame(0x24, 0x50, 4, [], 8))],
    ...[ud, back(frame(0x64, 0x70, 9, [1, 0x60], 8)), ud],
  ]);
  assert.deepEqual(
    connections.map((each) => [each.service, queuePairsOf(each), countsOf(each)]),
    [
      ['UC', 'unknown 0x50', { 'PSN gap': 1 }],
      ['XRC', '0x20 0x10', {}],
      ['DC', '0x40 0x30', {}],
      ['UD', '0x70 0x60', {}],
    ],
  );
  assert.match(connections[1].rows[0].detail, /SRQ 0x77/);
});

test('VLANs, VXLAN, RoCEv1, CNPs, ECN, unknown opcodes and other traffic', async () => {
  const gids = hex(`fe80${'00'.repeat(13)}01 fe80${'00'.repeat(13)}02`);
  const tunnelled = Buffer.concat([words(0x08000000, 0x100), ethernet('0800', there(send(7, 2)))]);
  const packets = [
    ethernet('88a8 0001 8100 6002 0800', there(send(7, 1), { tos: 3 })),
    ethernet('0800', back(ack(9, 1))),
    ethernet('0800', back(frame(0x81, 9, 0, [0, 0, 0, 0]))),
    ethernet('0800', there(frame(0x9e, 7, 77))),
    ethernet('0800', there(tunnelled, { port: 4789 })),
    ethernet('8915', Buffer.concat([words(0x60000000, (24 << 16) | 0x1b01), gids, send(3, 1)])),
    ethernet('0800', there(Buffer.alloc(40), { port: 53 })),
    ethernet('0806', Buffer.alloc(28)),
    ethernet('8808', Buffer.alloc(46)),
  ];
  const { connections, notices } = await reportOf(pcap(packets, { linkType: 1 }));
  assert.deepEqual(labelsOf(connections[0]), [
    '> SEND · 8 B · PSN 1',
    '< ACK · PSN 1',
    '< CNP',
    '> unknown opcode 0x9e · PSN 77',
    '> SEND · 8 B · PSN 2',
  ]);
  assert.deepEqual(countsOf(connections[0]), { 'congestion signal': 2, 'unreadable packet': 1 });
  assert.equal(connections[1].ends[0].address, 'fe80::1');
  assert.match(notices.join(), /2 packets of other traffic.*1 pause frame/);
});

test('a packet seen at two interfaces counts once, and its retransmission still shows', async () => {
  const headers = {
    113: () => hex('0004 0001 0006 0200000000010000 0800'),
    276: (device) => hex(`0800 0000 0000000${device} 0001 04 06 0200000000010000`),
  };
  for (const [linkType, header] of Object.entries(headers)) {
    const twice = (packet) => [2, 3].map((device) => Buffer.concat([header(device), packet]));
    const packets = [there(send(7, 1)), there(send(7, 1)), back(ack(9, 1))].flatMap(twice);
    const report = await reportOf(pcap(packets, { linkType: Number(linkType), step: 60_000 }));
    assert.deepEqual([report.packets, countsOf(report)], [3, { retransmission: 1 }], linkType);
  }
});

test('a segmented send is split, and cut packets keep their true size', async () => {
  const frames = [frame(0x00, 7, 1, [], 4096), frame(0x01, 7, 2, [], 4096), frame(0x02, 7, 3, [], 100)];
  const acks = Buffer.concat([ack(9, 3), ack(9, 4)]);
  const packets = [there(Buffer.concat(frames), { checksum: 1 }), there(send(7, 4)), back(acks, { checksum: 1 })];
  const [whole] = await connectionsOf(packets);
  assert.deepEqual([whole.packets, whole.bytes, labelsOf(whole)[0]], [6, 8300, '> SEND · 8.1 KiB · PSN 1–3']);
  const [cut] = await connectionsOf([packets[0], packets[2]], { snap: 96 });
  assert.deepEqual([cut.health, queuePairsOf(cut)], [Health.Clean, '0x9 0x7']);
  const [bare] = await connectionsOf([there(send(7, 1, 1024)), back(ack(9, 1, 0x62))], { snap: 40 });
  assert.deepEqual(labelsOf(bare), ['> SEND · 1 KiB · PSN 1', '< ACK or NAK · PSN 1']);
});

test('a long connection keeps a late loss and its neighbours, and accounts for every packet', async () => {
  const packets = Array.from({ length: 40_000 }, (_, psn) => there(send(7, psn < 25_000 ? psn : psn + 1)));
  const { connections, notices } = await reportOf(pcap(packets));
  const [{ rows }] = connections;
  const at = rows.findIndex((row) => row.marks);
  assert.deepEqual(
    rows.slice(at - 1, at + 2).map((row) => row.psn),
    [24_999, 25_001, 25_002],
  );
  assert.equal(
    rows.reduce((sum, row) => sum + row.skipped + row.packets, 0),
    40_000,
  );
  assert.match(notices.join(), /Left out of the diagrams/);
});

test('a capture with any bytes changed gives a page or a CaptureError', async () => {
  const files = ['cm-rping-v4.pcap', 'rc-read-v6.pcap', 'rc-rnr-nak-v4.pcap'].map(kernelCapture);
  const changes = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 60, size: 'max' });
  const property = fc.asyncProperty(fc.constantFrom(...files), changes, async (file, bytes) => {
    const changed = Buffer.from(file);
    for (const [at, value] of bytes) changed[at % changed.length] = value;
    const report = await reportOf(changed).catch((error) => assert.ok(error instanceof CaptureError, error));
    if (report) assert.doesNotMatch(JSON.stringify(report), /null|NaN|undefined/);
    if (report) assert.match(renderPage(report), /<\/html>\n$/);
  });
  await fc.assert(property, { seed: 5, numRuns: 300 });
});
