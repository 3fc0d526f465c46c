/** XRC and DC on simulated NICs that lose, repeat and reorder packets. */
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Opcode } from '../../dist/model/codes.js';
import { Dice } from './dice.js';
import { randomPsn } from './packets.js';
import { Network } from './station.js';
import { DC_KEY, stepsFor } from './work.js';

const SEEDS = 40;
const FAULTS = ['drop=3%', 'duplicate=3%', 'reorder=3%'];
const SLOT = 1024;
/** Of a server's memory. Each client has a slot to write and to read, and all share the counter. */
const [COUNTER_AT, SLOTS_AT, RECEIVES_AT] = [0, SLOT, 4 * SLOT];
const REQUESTS = 24;

function connect({ kind, qp }, { gid, qpn }, psn) {
  for (const step of stepsFor(kind, gid, qpn, psn)) qp.modify(step);
}

const slice = ({ region }, offset, length) => [{ address: region.address + offset, length, key: region.key }];

/** Each client's ways to the queues of two servers. One DC initiator serves for all; XRC needs one for each server. */
function build(service, dice, clientCount, faults = FAULTS) {
  const network = new Network(dice);
  const servers = [0, 1].map(() => network.add({ faults }));
  const queues = servers.flatMap((server) =>
    [0, 1].map(() => {
      if (service === 'xrc') return { server, srq: server.createSrq(true) };
      const target = server.createEnd('dc_target');
      connect(target, target.remote, 0);
      return { server, srq: target.srq, target };
    }),
  );
  const clients = Array.from({ length: clientCount }, () => {
    const station = network.add({ faults });
    const shared = service === 'dc' ? station.createEnd('dc_initiator') : undefined;
    if (shared) connect(shared, shared.remote, randomPsn(dice));
    const ways = servers.flatMap((server) => {
      const end = shared ?? station.createEnd('xrc_initiator');
      const own = shared ? undefined : server.createEnd('xrc_target');
      const psn = randomPsn(dice);
      if (own) connect(own, end.remote, psn);
      if (own) connect(end, own.remote, psn);
      return queues
        .filter((queue) => queue.server === server)
        .map(({ srq, target = own }) => ({ server, srq, end, target, to: { ...target.remote, srq: srq.number } }));
    });
    return { station, ways };
  });
  return { network, servers, queues, clients };
}

function forSeeds(name, body) {
  test(name, () => {
    for (let seed = 0; seed < SEEDS; seed++) {
      try {
        body(new Dice(seed));
      } catch (error) {
        throw new Error(`with seed ${seed}: ${error.message}`, { cause: error });
      }
    }
  });
}

function finish(network, station, count) {
  assert.ok(
    network.pass(10_000, () => station.completions.length >= count),
    'every request completes',
  );
  return station.completions.map(({ status }) => status);
}

/** Posts a client's requests at once. Returns a check for each, and notes its messages in `sent`. */
function postMixed(dice, { station, ways }, index, sent, counts) {
  const written = new Map();
  const checks = Array.from({ length: REQUESTS }, (_, id) => {
    const { server, srq, end, to } = dice.pick(ways);
    const [local, offset] = [id * SLOT, SLOTS_AT + index * SLOT];
    const bytes = station.bytes.subarray(local, local + SLOT);
    const model = written.get(server) ?? written.set(server, Buffer.alloc(SLOT)).get(server);
    const length = 1 + dice.below(SLOT);
    const opcode = dice.pick([Opcode.SendWithImmediate, Opcode.Write, Opcode.Read, Opcode.FetchAndAdd]);
    const data = opcode === Opcode.Read ? Buffer.from(model.subarray(0, length)) : dice.bytes(length);
    // Fenced, since a read that is asked for again would otherwise see the writes behind it.
    const request = { id, opcode, flags: 3, elements: slice(station, local, length), to, offset };
    if (opcode === Opcode.FetchAndAdd) {
      end.post({ ...request, elements: slice(station, local, 8), offset: COUNTER_AT });
      return () => counts.get(server).push(Number(bytes.readBigUInt64LE()));
    }
    if (opcode !== Opcode.Read) bytes.set(data);
    if (opcode === Opcode.Write) model.set(data);
    if (opcode === Opcode.SendWithImmediate) sent.push({ srq, immediate: 100 * index + id, data });
    end.post({ ...request, immediate: 100 * index + id });
    return () => assert.deepEqual(bytes.subarray(0, length), data);
  });
  const stored = (server) => server.bytes.subarray(SLOTS_AT + index * SLOT).subarray(0, SLOT);
  return [
    ...checks,
    ...[...written].map(
      ([server, model]) =>
        () =>
          assert.deepEqual(stored(server), model),
    ),
  ];
}

function postReceive(server, srq, id) {
  srq.source.waiting.push({ id, elements: slice(server, RECEIVES_AT + id * SLOT, SLOT) });
}

for (const service of ['xrc', 'dc']) {
  describe(service.toUpperCase(), () => {
    let resent = 0;

    forSeeds('three clients switch between four queues, and each request takes effect once, in order', (dice) => {
      const { network, servers, clients } = build(service, dice, 3);
      const [sent, counts] = [[], new Map(servers.map((server) => [server, []]))];
      const checks = clients.flatMap((client, index) => postMixed(dice, client, index, sent, counts));
      const lenders = servers.map((server) => sent.map(({ srq }) => srq).filter(({ pd }) => pd === server.pd));
      for (const [index, srqs] of lenders.entries())
        for (const [id, srq] of srqs.entries()) postReceive(servers[index], srq, id);
      for (const { station } of clients)
        assert.deepEqual(finish(network, station, REQUESTS), Array(REQUESTS).fill('success'));
      network.pass(100);
      for (const check of checks) check();
      for (const [index, server] of servers.entries()) {
        const originals = counts.get(server).sort((a, b) => a - b);
        assert.deepEqual(originals, [...originals.keys()]);
        assert.equal(Number(server.bytes.readBigUInt64LE(COUNTER_AT)), originals.length);
        const received = server.completions.map(({ id, immediate, length }) => ({
          srq: lenders[index][id].number,
          immediate,
          data: server.bytes.subarray(RECEIVES_AT + id * SLOT).subarray(0, length),
        }));
        const expected = sent
          .filter(({ srq }) => srq.pd === server.pd)
          .map((each) => ({ ...each, srq: each.srq.number }));
        const byClient = (a, b) => Math.floor(a.immediate / 100) - Math.floor(b.immediate / 100);
        assert.deepEqual(received.sort(byClient), expected);
      }
      for (const station of network.stations) {
        resent += station.nic.totals().duplicate_request;
        station.close();
      }
    });

    test('and the faults did bite', () => assert.ok(resent > SEEDS));

    const WRONG = [
      ['rkey', ({ key }) => ({ key: key ^ 1 }), 'rem_access_err'],
      service === 'dc'
        ? ['access key', () => ({ accessKey: DC_KEY + 1n }), 'rem_access_err']
        : ['queue number', () => ({ srq: 0x777 }), 'rem_inv_req_err'],
    ];
    for (const [what, spoil, status] of WRONG) {
      forSeeds(`a wrong ${what} writes nothing, and fails its own client alone`, (dice) => {
        const { network, servers, clients } = build(service, dice, 2);
        for (const [index, { station, ways }] of clients.entries()) {
          const [{ end, to }] = ways;
          station.bytes.fill(1 + index);
          for (const id of [0, 1, 2]) {
            const aim = index === 0 && id === 1 ? { ...to, ...spoil(to) } : to;
            end.post({
              id,
              opcode: Opcode.Write,
              elements: slice(station, 0, SLOT),
              to: aim,
              offset: (3 * index + id) * SLOT,
            });
          }
        }
        const statuses = finish(network, clients[0].station, 3);
        // A responder that has failed is silent, so if its NAK is lost, so is all that the NAK acknowledged.
        const failed = statuses.findIndex((each) => each !== 'success');
        assert.ok(
          failed === 1 ? [status, 'retry_exc_err'].includes(statuses[1]) : statuses[0] === 'retry_exc_err',
          `${statuses}`,
        );
        assert.equal(statuses[2], 'wr_flush_err');
        assert.deepEqual(finish(network, clients[1].station, 3), Array(3).fill('success'));
        const expected = [1, 0, 0, 2, 2, 2].map((byte) => Buffer.alloc(SLOT, byte));
        assert.deepEqual(servers[0].bytes.subarray(0, 6 * SLOT), Buffer.concat(expected));
        for (const station of network.stations) station.close();
      });
    }

    for (const victim of service === 'xrc' ? ['target', 'queue'] : ['target']) {
      forSeeds(`a ${victim} that is destroyed in the middle of a message takes no more of it`, (dice) => {
        const { network, clients } = build(service, dice, 1, [...FAULTS, 'drop,nth=20']);
        const [{ station, ways }] = clients;
        const [{ server, srq, end, target, to }] = ways;
        const length = station.bytes.fill(7).length;
        srq.source.waiting.push({ elements: slice(server, 0, length) });
        end.post({ opcode: Opcode.Send, elements: slice(station, 0, length), to });
        assert.ok(network.pass(100, () => server.bytes[0] === 7));
        server.destroy(victim === 'queue' ? srq : target.qp);
        const before = Buffer.from(server.bytes);
        assert.match(finish(network, station, 1)[0], /^(retry_exc_err|rem_inv_req_err)$/);
        assert.ok(server.bytes.equals(before) && before.at(-1) === 0);
        assert.deepEqual(server.completions, []);
        for (const each of network.stations) each.close();
      });
    }
  });
}
