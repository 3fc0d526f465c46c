// Every offset here is a literal, so that no change to the device's layouts can pass unnoticed.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { ALL_ACCESS, element, LOCAL_WRITE, modifyRequest, PAGE, pack, quads, words } from './raw-driver.js';
import { attach, HALF, HIGH } from './raw-front-end.js';
import { startDevice } from './support.js';

const limits = ['--max-qp', '3', '--max-cq', '2', '--max-mr', '6', '--max-pd', '4', '--max-ah', '5', '--max-srq', '1'];
const device = await startDevice([
  ...limits,
  '--max-mr-size',
  ' 1 MiB',
  '--max-qp-rd-atom',
  '8',
  '--max-qp-init-rd-atom',
  '0x4',
]);
const ip = device.address.split('.').map(Number);
const NONE = Buffer.alloc(0);
const [WRITE, READ, LOCAL_INVALIDATE, REG_MR] = [0, 4, 7, 0x20];

const command = (name, body) => test(name, async (t) => body(await attach(t, device), t));

const userRegion = (pdn, start, length, pages, npages, access = ALL_ACCESS) =>
  pack(40, [0, 4, pdn], [4, 4, access], [8, 8, start], [16, 8, length], [24, 8, pages], [32, 4, npages]);
const mapping = (mrn, start, npages, pages) => pack(32, [0, 4, mrn], [8, 8, start], [16, 4, npages], [24, 8, pages]);
const target = (address, key) => [
  [40, 8, address],
  [48, 4, key],
];

command('10 QUERY_DEVICE', async (driver) => {
  const guid = Buffer.of(0, 0x76, ip[0], 0xff, 0xfe, ...ip.slice(1));
  const response = await driver.ok(10, NONE, 160);
  const expected = pack(
    160,
    [0, guid],
    [8, 8, 1 << 20],
    [16, 8, PAGE],
    [
      24,
      words(
        0x1af4,
        42,
        1,
        3,
        1024,
        0x1223886,
        32,
        32,
        2,
        65_536,
        6,
        4,
        8,
        0,
        24,
        4,
        0,
        1,
        0,
        0,
        6,
        0,
        0,
        32,
        3,
        96,
        5,
        0,
        0,
        1,
        1024,
        32,
      ),
    ],
    [152, 2, 1],
    [154, 1, response[154]],
    [155, 1, 1],
  );
  assert.deepEqual(response, expected);
  await driver.refused(10, NONE, 159, /needs 161 writable bytes/);
});

command('11 QUERY_PORT', async (driver) => {
  const expected = pack(
    60,
    [0, words(4, 5, 5, 8, 1, 1 << 26, 2 ** 30)],
    [36, 2, 1],
    [49, 1, 1],
    [53, Buffer.of(2, 4, 5)],
  );
  assert.deepEqual(await driver.ok(11, Buffer.of(1), 60), expected);
  await driver.refused(11, Buffer.of(2), 60, /the port is 2/);
  await driver.refused(11, NONE, 60, /needs 1 bytes after its code/);
});

command('12 CREATE_CQ', async (driver) => {
  await driver.refused(12, words(0), 4, /from 1 to 65536/);
  await driver.refused(12, words(65_537), 4, /from 1 to 65536/);
  await driver.refused(12, words(16), 3, /writable/);
  assert.deepEqual(await driver.ok(12, words(16), 4), words(0));
  assert.deepEqual(await driver.ok(12, words(65_536), 4), words(1));
  await driver.refused(12, words(16), 4, /already has its 2 completion queues/);
  assert.equal((await driver.lastError()).errno, 12);
});

command('13 DESTROY_CQ', async (driver) => {
  const { cqn, qpn, completions } = await driver.side({ buffers: 2 });
  await driver.refused(13, words(cqn), 0, /still use/);
  await driver.refused(13, words(64), 0, /no completion queue 64/);
  await driver.ok(24, words(qpn));
  await driver.ok(13, words(cqn));
  assert.deepEqual([(await completions.next()).length, (await completions.next()).length], [0, 0]);
  await driver.refused(13, words(cqn), 0, /no completion queue 0/);
});

command('14 CREATE_PD', async (driver) => {
  await driver.refused(14, words(9), 4, /no user context 9/);
  for (const pdn of [1, 2, 3, 4]) assert.deepEqual(await driver.ok(14, words(0), 4), words(pdn));
  await driver.refused(14, words(0), 4, /already has its 4 protection domains/);
});

command('15 DESTROY_PD', async (driver) => {
  for (let round = 0; round < 9; round++) await driver.ok(15, await driver.ok(14, words(0), 4));
  await driver.refused(15, words(1), 0, /no protection domain 1/);
  await driver.refused(15, words((await driver.side()).pdn), 0, /still use/);
});

command('16 GET_DMA_MR', async (driver) => {
  const [a, b] = await driver.pair();
  const data = randomBytes(3000);
  const { rkey } = await driver.region(16, words(b.pdn, ALL_ACCESS, 0));
  assert.equal(await a.perform(WRITE, [a.local(data)], ...target(HIGH + 5, rkey)), 0);
  assert.deepEqual(driver.at(HALF + 5, 3000), data);
  await driver.refused(16, words(99, 1, 0), 12, /no protection domain 99/);
  await driver.refused(16, words(a.pdn, 2, 0), 12, /needs local write/);
  assert.equal(await a.perform(WRITE, [a.local(data)], ...target(HALF - 100, rkey)), 10, 'past the end of low RAM');
});

command('17 CREATE_MR', async (driver) => {
  const [a, b] = await driver.pair();
  await driver.refused(17, words(b.pdn, 0, 0), 12, /max_num_sg is 0/);
  await driver.refused(17, words(b.pdn, 0, 0xffffffff), 12, /max_num_sg is 4294967295/);
  const { mrn, lkey, rkey } = await driver.region(17, words(b.pdn, ALL_ACCESS, 4));
  assert.deepEqual([mrn, lkey], [3, rkey]);
  assert.equal(await a.perform(WRITE, [a.local(randomBytes(8))], ...target(0, rkey)), 10, 'it has no memory yet');
});

command('18 MAP_MR_SG, with REG_MR and LOCAL_INV', async (driver) => {
  const [a, b] = await driver.pair();
  const { mrn, rkey } = await driver.region(17, words(b.pdn, 0, 2));
  const list = driver.place(quads([HIGH + 7 * PAGE, HIGH + 2 * PAGE, HIGH]));
  await driver.refused(18, mapping(b.dma.mrn, 0, 2, list), 4, /only a region from CREATE_MR/);
  await driver.refused(18, mapping(mrn, 0, 0xffffffff, list), 4, /npages is 4294967295/);
  await driver.refused(18, mapping(mrn, 0, 2, HALF - 8), 4, /not in the guest's RAM/);
  assert.deepEqual(await driver.ok(18, mapping(mrn, 0x5010, 3, list), 4), words(2), 'as many as the region takes');

  const key = (rkey ^ 0x55) >>> 0;
  const data = randomBytes(2 * PAGE - 16);
  assert.equal(await b.perform(REG_MR, [], [40, words(mrn, key, ALL_ACCESS)]), 0);
  assert.equal(await a.perform(WRITE, [a.local(data)], ...target(0x5010, key)), 0);
  assert.deepEqual(Buffer.concat([driver.at(HALF + 7 * PAGE + 16, PAGE - 16), driver.at(HALF + 2 * PAGE, PAGE)]), data);
  assert.equal(await b.perform(LOCAL_INVALIDATE, [], [32, 4, key]), 0);
  assert.equal(await a.perform(WRITE, [a.local(data)], ...target(0x5010, key)), 10);
});

command('19 REG_USER_MR', async (driver) => {
  const [a, b] = await driver.pair();
  const pages = [HIGH + 9 * PAGE, driver.allocate(PAGE, PAGE), HIGH + PAGE];
  const list = driver.place(quads(pages));
  const start = 0xffff_8000_0000_0ff0n;
  const refuse = (why, ...fields) => driver.refused(19, userRegion(b.pdn, ...fields), 12, why);
  await refuse(/need 3 pages, not 2/, start, PAGE + 20, list, 2);
  await refuse(/npages is 4294967295/, start, PAGE, list, 0xffffffff);
  await refuse(/length of a region is 1048577/, start, 2 ** 20 + 1, list, 300);
  await refuse(/length of a region is 0/, start, 0, list, 3);
  await refuse(/past 2\^64/, 2n ** 64n - 8n, 16, list, 3);
  await refuse(/not a page of the guest's RAM/, 0, 8, driver.place(quads([HALF])), 1);
  await refuse(/not a page of the guest's RAM/, 0, 8, driver.place(quads([PAGE + 8])), 1);
  await refuse(/not a page of the guest's RAM/, 0, 8, driver.place(quads([2n ** 63n])), 1);

  const { rkey } = await driver.region(19, userRegion(b.pdn, start, PAGE + 20, list, 3));
  const data = randomBytes(PAGE + 20);
  assert.equal(await a.perform(WRITE, [a.local(data)], ...target(start, rkey)), 0);
  const pieces = [driver.at(HALF + 10 * PAGE - 16, 16), driver.at(pages[1], PAGE), driver.at(HALF + PAGE, 4)];
  assert.deepEqual(Buffer.concat(pieces), data);
  assert.equal(await a.perform(WRITE, [a.local(data)], ...target(start + 1n, rkey)), 10, 'its length is exact');
});

command('20 DEREG_MR', async (driver) => {
  const [a, b] = await driver.pair();
  await driver.ok(20, words(b.dma.mrn, 0));
  await driver.refused(20, words(b.dma.mrn, 1), 0, /no memory region/);
  assert.equal(await a.perform(READ, [a.local(Buffer.alloc(8))], ...target(0, b.dma.rkey)), 10);
});

command('21 CREATE_QP', async (driver) => {
  const { pdn, cqn, qpn } = await driver.side();
  const request = (...changes) => pack(40, [0, words(pdn, 2, 16, 1, cqn, 16, 1, cqn)], ...changes);
  const refuse = (why, ...changes) => driver.refused(21, request(...changes), 4, why);
  await refuse(/no protection domain/, [0, 4, 77]);
  await refuse(/qp_type is 1/, [4, 1, 1]);
  await refuse(/max_send_wr is 65; it must be an integer from 0 to 64/, [8, 4, 65]);
  await refuse(/maxSendSge is 33/, [12, 4, 33]);
  await refuse(/no completion queue 5/, [16, 4, 5]);
  await refuse(/max_recv_wr is 65/, [20, 4, 65]);
  await refuse(/maxReceiveSge is 33/, [24, 4, 33]);
  await refuse(/no completion queue 6/, [28, 4, 6]);
  await refuse(/no shared receive queue 7/, [32, 1, 1], [36, 4, 7]);
  const more = [await driver.handle(21, request([4, 1, 3])), await driver.handle(21, request([4, 1, 4]))];
  assert.deepEqual(
    [qpn, ...more].map((number) => number % 64),
    [0, 1, 2],
  );
  const [{ queuePairs }] = (await device.stat()).processes.filter(({ queuePairs }) => queuePairs.length === 3);
  assert.deepEqual(
    queuePairs.map(({ type }) => type),
    ['rc', 'uc', 'ud'],
  );
  await refuse(/already has its 3 queue pairs/);
});

command('22 MODIFY_QP', async (driver) => {
  const side = await driver.side();
  const refuse = (why, ...request) => driver.refused(22, modifyRequest(...request), 0, why);
  await refuse(/no queue pair 1$/, 1, 1, [0, 4, 6]);
  await refuse(/cannot move from reset to rts/, side.qpn, 1, [0, 4, 3]);
  await refuse(/also needs/, side.qpn, 1, [0, 4, 1]);
  await refuse(/state is 99/, side.qpn, 1, [0, 4, 99]);
  await refuse(/alternate paths/, side.qpn, 1 << 14);
  await refuse(/max_rd_atomic is 5/, side.qpn, 1 << 13, [42, 1, 5]);
  await refuse(/max_dest_rd_atomic is 9/, side.qpn, 1 << 17, [43, 1, 9]);
  await side.connect(side);
  side.receive(5, []);
  await side.modify(1, [0, 4, 6]);
  const { id, status } = await side.completion();
  assert.deepEqual([id, status], [5, 5]);
});

command('23 QUERY_QP', async (driver) => {
  const [a, b] = await driver.pair();
  const expected = pack(
    144,
    [0, words(3, 3, 3, 0, 0, 77, 77, b.qpn, 14)],
    [42, Buffer.of(4, 4, 1, 1, 14, 7, 7)],
    [56, words(16, 16, 32, 32, 0)],
    [80, b.gid],
    [100, Buffer.of(1, 64)],
    [109, 1, 1],
  );
  assert.deepEqual(await driver.ok(23, words(a.qpn, 1), 144), expected);
  await driver.refused(23, words(a.qpn + 64, 1), 144, /no queue pair/);
});

command('24 DESTROY_QP', async (driver) => {
  const side = await driver.side();
  side.receive(1, []);
  await driver.ok(24, words(side.qpn), 4);
  assert.equal((await side.receives.next()).length, 0);
  await driver.refused(24, words(side.qpn), 0, /no queue pair/);
});

command('25 QUERY_GID', async (driver) => {
  assert.deepEqual(await driver.ok(25, words(1, 1), 16), pack(16, [10, Buffer.of(0xff, 0xff, ...ip)]));
  assert.equal((await driver.ok(25, words(1, 0), 16)).readUInt16BE(0), 0xfe80);
  assert.deepEqual(await driver.ok(25, words(1, 7), 16), pack(16));
  await driver.refused(25, words(1, 8), 16, /GID index is 8/);
  await driver.refused(25, words(0, 0), 16, /port is 0/);
});

command('26 CREATE_UC', async (driver) => {
  for (const handle of [1, 2, 3, 4]) assert.deepEqual(await driver.ok(26, quads([0x1234]), 4), words(handle));
  await driver.refused(26, quads([0]), 4, /already has its 4 user contexts/);
  await driver.refused(26, words(0), 4, /needs 8 bytes/);
});

command('27 DEALLOC_UC', async (driver) => {
  const context = await driver.ok(26, quads([0]), 4);
  const pd = await driver.ok(14, context, 4);
  await driver.refused(27, context, 0, /still has a protection domain/);
  await driver.ok(15, pd);
  await driver.ok(27, context);
  await driver.refused(27, context, 0, /no user context 1/);
});

command('28 QUERY_PKEY', async (driver) => {
  assert.deepEqual(await driver.ok(28, Buffer.of(1, 0, 0, 0), 2), Buffer.of(0xff, 0xff));
  await driver.refused(28, Buffer.of(1, 0, 1, 0), 2, /P_Key index is 1/);
});

command('every other code is an extension that the device lists, or is refused', async (driver) => {
  assert.deepEqual(await driver.ok(64, NONE, 16), pack(16, [0, 8, 2 ** 20 - 1], [8, words(512, 4096)]));
  for (let code = 0; code < 256; code++) {
    if ((code < 10 || code > 28) && (code < 64 || code > 83))
      await driver.refused(code, NONE, 0, /there is no command/);
  }
});

command('MAP_MR_SG_EX gives a fast region its length, and a send invalidates it', async (driver) => {
  const [a, b] = await driver.pair();
  const { mrn, rkey } = await driver.region(17, words(b.pdn, 0, 8));
  const request = (length) => Buffer.concat([mapping(mrn, 16, 2, 0), quads([length, HIGH, HIGH + 4 * PAGE])]);
  await driver.refused(70, request(2 * PAGE), 4, /need 3 pages/);
  assert.deepEqual(await driver.ok(70, request(PAGE), 4), words(2));
  assert.equal(await b.perform(REG_MR, [], [40, words(mrn, rkey, ALL_ACCESS)]), 0);
  b.receive(2, [element(16, PAGE, rkey)]);
  assert.equal(await a.perform(9, [a.local(Buffer.alloc(PAGE, 7))], [32, 4, rkey]), 0);
  const { flags, immediate } = await b.completion();
  assert.deepEqual([flags, immediate], [8, rkey]);
  assert.deepEqual(driver.at(HALF + 4 * PAGE + 15, 2), Buffer.of(7, 0));
  assert.equal(await b.perform(REG_MR, [], [40, words(mrn, rkey, ALL_ACCESS)]), 0, 'it is free again');
  assert.equal(await a.perform(READ, [a.local(Buffer.alloc(1))], ...target(16 + PAGE, rkey)), 10);
});

command('a datagram goes by an address handle into a shared receive queue', async (driver) => {
  const side = await driver.side();
  const { pdn, cqn, gid, dma } = side;
  const srq = await driver.handle(74, words(pdn, 8, 1));
  await driver.refused(74, words(pdn, 8, 1), 4, /already has its 1 shared receive queues/);
  await driver.ok(75, words(srq, 3, 4, 1));
  assert.deepEqual(await driver.ok(76, words(srq), 12), words(4, 1, 1));
  const qpn = await driver.handle(21, words(pdn, 4, 8, 1, cqn, 0, 0, cqn, 1, srq));
  assert.deepEqual([srq, qpn % 64], [1, 2]);
  await driver.ok(22, modifyRequest(qpn, 0x71, [0, 4, 1], [16, 4, 0x1111], [45, 1, 1]));
  await driver.ok(22, modifyRequest(qpn, 1, [0, 4, 2]));
  await driver.ok(22, modifyRequest(qpn, 0x10001, [0, 4, 3]));
  const ahn = await driver.handle(72, pack(40, [0, 4, pdn], [8, gid], [28, 1, 1]));

  const buffer = driver.allocate(45);
  driver.queues.get(68).post([pack(24, [0, 4, srq], [8, 4, 1], [16, 8, 9]), element(buffer, 45, dma.lkey)]);
  const header = pack(72, [0, 4, qpn], [8, 4, 1], [16, 4, 2], [40, words(qpn, 0x1111, ahn)]);
  driver.queues.get(69).post([header, side.local(Buffer.from('hello'))]);
  assert.deepEqual((await side.completion()).data, pack(48, [0, 8, 9], [8, words(0, 128, 0, 45, 0, qpn, qpn, 1)]));
  assert.equal(String(driver.at(buffer + 40, 5)), 'hello');
  assert.deepEqual(await driver.event(), [15, srq]);
  await driver.ok(73, words(ahn));
  await driver.refused(77, words(srq), 0, /still use/);
});

test("one guest can use none of another's handles or keys", async (t) => {
  const [owner, other] = [await attach(t, device), await attach(t, device)];
  const [a] = await owner.pair();
  const fast = await owner.region(17, words(a.pdn, 0, 1));
  for (const [code, request] of [
    [13, words(a.cqn)],
    [15, words(a.pdn)],
    [20, words(a.dma.mrn, 0)],
    [24, words(a.qpn)],
  ]) {
    await other.refused(code, request, 0, /the guest has no/);
  }
  const [c, d] = await other.pair();
  const own = await other.region(17, words(d.pdn, 0, 1));
  await other.ok(18, mapping(own.mrn, 0, 1, other.place(quads([HIGH]))), 4);
  assert.equal(await d.perform(REG_MR, [], [40, words(own.mrn, fast.rkey, LOCAL_WRITE)]), 6);
  assert.equal(await c.perform(2, [element(0, 8, a.dma.lkey)]), 4);
});
