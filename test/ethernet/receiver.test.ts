import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { appendFileSync, readdirSync } from 'node:fs';
import { test } from 'node:test';
import { openReceiver, PacketFlag } from 'verbwire/direct';
import { startOn, succeedOn } from '../support/nic.js';
import { newNetwork } from '../support/places.js';
import { freshAddress, start } from '../support/processes.js';
import { inProject, NAMESPACES, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';
import { collect } from './receive.js';
import { ethernet, ipv4, mixedTraffic, OUR_MAC, udp, writeCapture } from './traffic.js';

const TRAFFIC = mixedTraffic();
const CAPTURE = writeCapture(TRAFFIC);
const SENT = TRAFFIC.map((frame) => frame.toString('hex'));
const SMALL = ethernet(ipv4(udp(Buffer.from('hi'))));

const bytesOf = ({ packets }) => packets.map(({ hex }) => hex);
const receiveScript = (options, count) => [
  ...[process.execPath, inProject('test/ethernet/receive.js')],
  ...[JSON.stringify(options), count],
];

async function replay(options) {
  const receiver = await openReceiver({ replay: CAPTURE, ...options });
  return collect(receiver).finally(() => receiver.close());
}

const PLAIN = await replay({ compress: false });

test('every packet of a replay arrives once, whole and in order', () => {
  assert.equal(PLAIN.mode, 'dv');
  assert.ok(SENT.length > 3000);
  assert.deepEqual(bytesOf(PLAIN), SENT);
  assert.equal(Math.max(...PLAIN.frames.map(({ packets }) => packets.length)), 256);
  assert.equal(PLAIN.packets[0].trace, `queue 0: ${TRAFFIC[0].length} bytes ipv4 udp l2-ok l3-ok l4-ok`);
});

test('compression changes no packet, length or flag, whatever the size of the ring', async () => {
  for (const size of [64, 256, 1024]) assert.deepEqual((await replay({ compress: true, size })).packets, PLAIN.packets);
});

test('the mode ibv gets the same packets, and no flags', async () => {
  const got = await replay({ mode: 'ibv', size: 64 });
  assert.equal(got.mode, 'ibv');
  assert.deepEqual(bytesOf(got), SENT);
  assert.ok(got.packets.every(({ flags }) => flags === 0) && !got.frames.some((frame) => frame.ipv4ChecksumsOk));
});

const TSHARK_FIELDS = ['frame.protocols', 'ip.hdr_len', 'ip.checksum.status', 'ip.flags.mf', 'ip.frag_offset'].concat([
  'udp.checksum.status',
  'tcp.checksum.status',
  'tcp.flags.ack',
  'tcp.len',
]);

function flagsFromTshark(line) {
  const [protocols, headerBytes, ipSum, more, offset, udpSum, tcpSum, ack, tcpLength] = line.split('\t');
  const [GOOD, ABSENT] = ['1', '3'];
  const [network, ...above] = protocols.split(':').filter((name) => !/^(eth|ethertype|vlan|ieee8021ad)$/.test(name));
  const isFragment = network === 'ip' ? /1|True/.test(more) || offset !== '0' : above.includes('ipv6.fraghdr');
  const transport = isFragment ? undefined : above.find((name) => !name.startsWith('ipv6.'));
  const tcpType = tcpLength === '0' ? 'tcpEmptyAck' : 'tcpDataAck';
  const has = {
    l2Ok: true,
    ipv4: network === 'ip',
    ipv6: network === 'ipv6',
    l3Ok: network === 'ipv6' || ipSum === GOOD,
    ipOptions: network === 'ip' ? headerBytes !== '20' : above[0]?.startsWith('ipv6.'),
    fragment: isFragment,
    udp: transport === 'udp',
    [/1|True/.test(ack) ? tcpType : 'tcp']: transport === 'tcp',
    l4Ok: { udp: udpSum === GOOD || udpSum === ABSENT, tcp: tcpSum === GOOD }[transport],
  };
  return Object.keys(has).reduce((flags, name) => (has[name] ? flags | PacketFlag[name] : flags), 0);
}

test("the flags agree with tshark's reading", needs('tshark'), () => {
  const settings = ['ip', 'udp', 'tcp'].map((name) => `-o${name}.check_checksum:TRUE`);
  settings.push('-oip.defragment:FALSE', '-oipv6.defragment:FALSE', '-otcp.analyze_sequence_numbers:FALSE');
  const fields = ['-Tfields', '-Eoccurrence=f', ...TSHARK_FIELDS.map((name) => `-e${name}`)];
  const lines = execFileSync('tshark', ['-r', CAPTURE, ...settings, ...fields], { encoding: 'utf8', stdio: 'pipe' })
    .split('\n')
    .slice(0, -1);
  assert.equal(lines.length, SENT.length);
  for (const [index, { flags, trace }] of PLAIN.packets.entries()) {
    assert.equal(flags, flagsFromTshark(lines[index]), `packet ${index + 1}, ${trace}; tshark: ${lines[index]}`);
  }
  assert.ok(new Set(PLAIN.packets.map(({ flags }) => flags)).size >= 16);
});

test("a frame's IPv4 checksums are good unless one of its packets has a bad one", async () => {
  const isBad = ({ trace }) => trace.includes('ipv4') && !trace.includes('l3-ok');
  for (const { frames } of [PLAIN, await replay({ size: 512 })]) {
    for (const frame of frames) assert.equal(frame.ipv4ChecksumsOk, !frame.packets.some(isBad));
    assert.equal(new Set(frames.map((frame) => frame.ipv4ChecksumsOk)).size, 2);
  }
});

test('several queues share the packets, alike in both modes', async () => {
  const byQueue = async (options) => {
    const { frames } = await replay({ queues: 4, size: 64, ...options });
    return [0, 1, 2, 3].map((number) => frames.filter(({ queue }) => queue === number).flatMap(bytesOf));
  };
  const queues = await byQueue({});
  assert.ok(queues.every((packets) => packets.length > 20));
  assert.deepEqual(queues.flat().sort(), SENT.toSorted());
  assert.deepEqual(await byQueue({ mode: 'ibv' }), queues);
});

const ADDRESSED = ['02:00:00:00:00:09', OUR_MAC, 'ff:ff:ff:ff:ff:ff'].map((to) => ethernet(SMALL.subarray(12), { to }));
const WANTED = ADDRESSED.slice(1).map((frame) => frame.toString('hex'));

test("with a MAC address it gets its own packets and multicast, and no one else's", async () => {
  assert.deepEqual(bytesOf(await replay({ replay: writeCapture(ADDRESSED), mac: ' 02-00-00-00-00-02 ' })), WANTED);
});

test('packets captured without Ethernet get a header', async () => {
  const { packets } = await replay({ replay: writeCapture([ipv4(udp(Buffer.from('hi'))).subarray(2)], 101) });
  assert.deepEqual(
    packets.map(({ trace }) => trace),
    ['queue 0: 44 bytes ipv4 udp l2-ok l3-ok l4-ok'],
  );
});

for (const mode of ['dv', 'ibv']) {
  test(`${mode}: a packet longer than the buffers stops the receiver, after those before it`, async () => {
    const long = ethernet(ipv4(udp(Buffer.alloc(3000))));
    const receiver = await openReceiver({ replay: writeCapture([SMALL, SMALL, long, SMALL]), mode });
    assert.equal((await collect(receiver, 2)).packets.length, 2);
    assert.throws(() => receiver.poll(), /queue 0 has stopped with loc_len_err: .* bufferSize, 2048/);
    receiver.close();
    assert.throws(() => receiver.poll(), { code: 'EBADF' });
  });
}

test('wrong options are refused by name, and leave nothing open', async () => {
  const before = readdirSync('/proc/self/fd').length;
  for (const [options, message] of [
    [{ size: 100 }, /size is 100; it must be a power of two/],
    [{ queues: 64, size: 16_384 }, /must be at most/],
    [{ mode: 'fast' }, /"auto", "ibv", "dv"/],
    [{ mode: 'ibv', compress: true }, /cannot read compressed/],
    [{ mac: '02:00' }, /must be an Ethernet address/],
    [{ replay: undefined }, /either replay or tap/],
    [{ replay: '/no/such.pcap' }, /cannot replay \/no\/such.pcap: there is no such file/],
    [{ replay: inProject('package.json') }, /not a pcap or pcapng capture/],
    [{ replay: writeCapture([SMALL], 105) }, /link type is 105/],
    [{ replay: undefined, tap: 'a name' }, /cannot name a TAP device/],
    [{ provider: 'system' }, /takes no replay or tap/],
    [{ sise: 64 }, /has no option "sise"/],
  ]) {
    await assert.rejects(openReceiver({ replay: CAPTURE, ...options }), message);
  }
  assert.equal(readdirSync('/proc/self/fd').length, before);
});

const address = freshAddress();

async function replayUnderRun(options, side = {}, count = SENT.length) {
  const script = receiveScript({ provider: 'system', ...options }, count);
  const { stdout, stderr } = await succeedOn({ address, adapter: 'mlx5', replay: CAPTURE, ...side }, ...script);
  return { ...JSON.parse(stdout), stderr };
}

test('through stock libmlx5 the packets and flags are the same, compressed or not', needs(VERBS_HEADER), async () => {
  for (const options of [{}, { compress: true, size: 64 }, { compress: false }]) {
    const { mode, packets } = await replayUnderRun(options);
    assert.equal(mode, 'dv');
    assert.deepEqual(packets, PLAIN.packets);
  }
  assert.deepEqual(bytesOf(await replayUnderRun({ mode: 'ibv', size: 256 })), SENT);
});

test('through libmlx5 65, on several queues', needs(RDMA_CORE_65), async () => {
  assert.deepEqual(bytesOf(await replayUnderRun({ queues: 4 }, { env: ON_RDMA_CORE_65 })).sort(), SENT.toSorted());
});

test('`run` says what a replay had to leave out', needs(VERBS_HEADER), async () => {
  const file = writeCapture([Buffer.alloc(5), ...ADDRESSED, Buffer.alloc(20_000)]);
  appendFileSync(file, 'cut');
  const got = await replayUnderRun({ mac: OUR_MAC }, { replay: file }, 2);
  assert.deepEqual(bytesOf(got), WANTED);
  assert.match(got.stderr, /ends in the middle of a packet\n.*left out 2 packets/);
  assert.match((await succeedOn({ address, adapter: 'mlx5', replay: file }, 'true')).stderr, /nothing was replayed/);
});

test('`run` refuses a replay that cannot work, before it starts the program', async () => {
  for (const [side, message] of [
    [{ replay: CAPTURE }, /--replay needs --adapter mlx5/],
    [{ adapter: 'mlx5', replay: CAPTURE, tap: 'vw0' }, /not both/],
    [{ adapter: 'mlx5', replay: inProject('test') }, /it is not a regular file/],
  ]) {
    const { code, stdout, stderr } = await startOn({ address, ...side }, ['echo', 'started']).ended;
    assert.deepEqual([code, stdout], [1, '']);
    assert.match(stderr, message);
  }
});

test('a device that is not mlx5 is refused with the reason', needs(VERBS_HEADER), async () => {
  for (const [mode, message] of [
    ['dv', /rxe0 is not an mlx5 device/],
    ['auto', /ibv_create_wq: .*no raw Ethernet/],
  ]) {
    assert.match((await startOn({ address }, receiveScript({ device: 'rxe0', mode }, 0)).ended).stderr, message);
  }
});

test('what the kernel sends to a TAP device arrives', needs(NAMESPACES, '/dev/net/tun', 'ip'), async () => {
  const network = await newNetwork();
  const receiver = start(network.wrap(receiveScript({ tap: 'vw0', mac: OUR_MAC }, 1)));
  await receiver.printed(/listening/);
  await network.shell(`ip link set vw0 addrgenmode none; ip link set vw0 up; ip address add 10.9.0.1/24 dev vw0
    ip neighbour add 10.9.0.2 lladdr ${OUR_MAC} dev vw0; bash -c 'echo hello > /dev/udp/10.9.0.2/9'`);
  const [{ trace, hex }] = JSON.parse((await receiver.succeeded()).stdout).packets;
  assert.equal(trace, 'queue 0: 48 bytes ipv4 udp l2-ok l3-ok l4-ok');
  assert.ok(Buffer.from(hex, 'hex').includes('hello'));
});
