import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import fc from 'fast-check';
import { EthernetFrame } from '../../dist/nic/ethernet/frame.js';
import { HashField, Rss } from '../../dist/nic/ethernet/rss.js';
import { Run } from '../../dist/nic/run.js';
import { Arena } from '../../dist/os/memory.js';
import { EmbeddedNic } from '../../dist/providers/embedded.js';
import { ethernet, hex, ipv4, ipv6, mixedTraffic, OUR_MAC, tcp, udp, v6, vxlan } from './traffic.js';

const host = new EmbeddedNic({});
const { nic } = host;
after(() => host.close());

const DATA = Buffer.from('data');
const UDP4 = ethernet(ipv4(udp(DATA)));

function frameOf(bytes) {
  const arena = new Arena(bytes.length);
  const frame = new EthernetFrame();
  arena.bytes.set(bytes);
  frame.load(arena, 0, bytes.length);
  return frame;
}

/** `--` is a byte that does not matter. */
const spec = (layer, pattern, isInner = false) => ({
  layer,
  isInner,
  value: hex(pattern.replaceAll('-', '0')),
  mask: hex(pattern.replace(/[0-9a-f]/g, 'f').replaceAll('-', '0')),
});
const any = (bytes) => '--'.repeat(bytes);

/** Gives each flow a queue pair of its own. Returns a function that names those which a frame reaches. */
function steerBy(flows) {
  const run = new Run();
  const pd = nic.createPd(run);
  let reached = [];
  for (const [name, request] of Object.entries(flows)) {
    const take = () => {
      reached.push(name);
      return false;
    };
    const qp = nic.createQp({ type: 'raw', pd, receives: { take, publish() {} }, onEvent() {} });
    qp.makeReady();
    nic.ethernet.createFlow(qp, { kind: 'normal', ...request });
  }
  return (bytes) => {
    reached = [];
    nic.ethernet.admit(frameOf(bytes), run, false);
    return reached.join();
  };
}

test('each field of each specification tells frames apart', () => {
  const tunnel = (id, inner) => ethernet(ipv4(vxlan(id, ethernet(inner))));
  for (const [specs, matching, ...others] of [
    [[spec('ethernet', OUR_MAC)], UDP4, ethernet(ipv4(udp(DATA)), { to: '020000000003' })],
    [[spec('ethernet', `${any(12)} 86dd`)], ethernet(ipv6(udp(DATA)), { tags: '8100 0005' }), UDP4],
    [
      [spec('ethernet', `${any(14)} -fff`)],
      ethernet(ipv4(udp(DATA)), { tags: '8100 2fff' }),
      ethernet(ipv4(udp(DATA)), { tags: '8100 0005' }),
      UDP4,
    ],
    [[spec('ipv4', '')], UDP4, ethernet(ipv6(udp(DATA)))],
    [[spec('ipv4', '0a0000-- 0a000002')], UDP4, ethernet(ipv4(udp(DATA), { from: '10.0.1.1' }))],
    [[spec('ipv4', `${any(8)} 11 00 40 02`)], ethernet(ipv4(udp(DATA), { fragment: 0x4000 })), UDP4],
    [[spec('ipv6', any(16) + v6('2'))], ethernet(ipv6(udp(DATA))), ethernet(ipv6(udp(DATA), { to: v6('3') })), UDP4],
    [
      [spec('ipv6', `${any(32)} 00000000 06 00 40`)],
      ethernet(ipv6(tcp(DATA), { extension: [0, '00 0104 00000000'] })),
      ethernet(ipv6(udp(DATA))),
    ],
    [
      [spec('udp', '1388 ----')],
      ethernet(ipv4(udp(DATA), { options: '94040000' })),
      ethernet(ipv4(tcp(DATA))),
      ethernet(ipv4(udp(DATA, { from: 5000, to: 4000 }))),
      ethernet(ipv4(udp(DATA), { fragment: 0x2000 })),
    ],
    [[spec('tcp', '---- 0fa0')], ethernet(ipv6(tcp(DATA))), ethernet(ipv6(tcp(DATA, { from: 1 }))), UDP4],
    [[spec('vxlan', '00000007')], tunnel(7, ipv4(tcp(DATA))), tunnel(8, ipv4(tcp(DATA))), UDP4],
    [
      [spec('ipv4', ''), spec('ipv6', v6('1'), true), spec('tcp', '1388', true)],
      tunnel(7, ipv6(tcp(DATA))),
      tunnel(7, ipv6(udp(DATA))),
      tunnel(7, ipv4(tcp(DATA))),
      ethernet(ipv4(tcp(DATA))),
    ],
  ]) {
    const steer = steerBy({ flow: { specs } });
    assert.deepEqual([matching, ...others].map(steer), ['flow', ...others.map(() => '')], specs[0].layer);
  }
});

test('priorities, traps, drops, defaults and sniffers', () => {
  const steer = steerBy({
    rest: { kind: 'default' },
    late: { priority: 2, specs: [spec('ipv4', '')] },
    udp: { priority: 1, specs: [spec('udp', '')] },
    twin: { priority: 1, specs: [spec('udp', '')] },
    copy: { priority: 1, specs: [spec('ipv4', '')], dontTrap: true },
    drop: { priority: 0, specs: [spec('udp', '0009')], drop: true },
    sniffer: { kind: 'sniffer' },
  });
  assert.equal(steer(UDP4), 'sniffer,copy,udp,twin');
  assert.equal(steer(ethernet(ipv4(tcp(DATA)))), 'sniffer,copy,late');
  assert.equal(steer(ethernet(ipv4(udp(DATA, { to: 9 })))), 'sniffer');
  assert.equal(steer(ethernet(ipv6(tcp(DATA)))), 'sniffer,rest');

  const multicast = steerBy({ group: { kind: 'multicast-default' } });
  assert.deepEqual([UDP4, ethernet(ipv4(udp(DATA)), { to: '01005e000001' })].map(multicast), ['', 'group']);
});

test('a flow that nothing could match is refused', () => {
  for (const specs of [
    [spec('ethernet', `${any(12)} 0800`), spec('ipv6', '')],
    [spec('ipv4', ''), spec('ipv6', '')],
    [spec('udp', ''), spec('ipv4', `${any(8)} 06`)],
    [spec('tcp', ''), spec('vxlan', '')],
  ]) {
    assert.throws(() => steerBy({ flow: { specs } }), /no frame can match both/);
  }
});

test("the Toeplitz hash gives the values of Microsoft's verification suite", () => {
  const key = hex('6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa');
  const segment = tcp(DATA, { from: 2794, to: 1766 });
  const four = ethernet(ipv4(segment, { from: '66.9.149.187', to: '161.142.100.80' }));
  const six = ethernet(
    ipv6(segment, { from: '3ffe250102001fff0000000000000007', to: '3ffe2501020000030000000000000001' }),
  );
  const hash = (fields, bytes) => new Rss(undefined, key, fields).hash(frameOf(bytes)) >>> 0;
  assert.equal(hash(HashField.Ipv4, four), 0x323e8fc2);
  assert.equal(hash(HashField.Ipv4 | HashField.Tcp, four), 0x51ccc178);
  assert.equal(hash(HashField.Ipv4 | HashField.Udp, four), 0x323e8fc2);
  assert.equal(hash(HashField.Ipv6, six), 0x2cc18cd5);
  assert.equal(hash(HashField.Ipv6 | HashField.Tcp, six), 0x40207d3d);
  assert.equal(hash(HashField.Ipv4, six), 0);
  assert.equal(hash(HashField.Inner | HashField.Ipv6 | HashField.Tcp, ethernet(ipv4(vxlan(1, six)))), 0x40207d3d);
});

test('checksums are filled in as the RFCs compute them', () => {
  const odd = Buffer.from('seven..');
  for (const build of [
    (sum) => ipv4(udp(odd, { sum }), { sum }),
    (sum) => ipv4(tcp(odd, { sum }), { sum, options: '94040000' }),
    (sum) => ipv6(udp(DATA, { sum })),
  ]) {
    const { outer } = frameOf(ethernet(build('wrong')));
    outer.fillIpChecksum();
    outer.fillTransportChecksum();
    assert.deepEqual(Buffer.from(outer.view.buffer), ethernet(build()));
  }
});

test('no cut or mutated frame makes the NIC read outside it', () => {
  const samples = mixedTraffic().filter((bytes) => bytes.length < 200);
  const layers = ['ethernet', 'ipv4', 'ipv6', 'tcp', 'udp'].flatMap((layer) => [
    spec(layer, ''),
    spec(layer, '', true),
  ]);
  const steer = steerBy({ ...layers.map((one) => ({ specs: [one], dontTrap: true })), rest: { kind: 'default' } });
  const rss = new Rss(undefined, Buffer.alloc(40, 7), HashField.Inner | HashField.Ipv6 | HashField.Tcp);
  const edits = fc.array(fc.tuple(fc.integer({ min: 12, max: 110 }), fc.nat(255)), { maxLength: 3 });
  const property = fc.property(
    fc.nat(samples.length - 1),
    edits,
    fc.integer({ min: 14, max: 200 }),
    (n, changes, cut) => {
      const bytes = Buffer.from(samples[n].subarray(0, cut));
      for (const [at, value] of changes) bytes[at] = value;
      const frame = frameOf(bytes);
      rss.hash(frame);
      frame.outer.fillIpChecksum();
      frame.outer.fillTransportChecksum();
      return steer(bytes).endsWith('rest');
    },
  );
  fc.assert(property, { seed: 1, numRuns: 10_000 });
});
