import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { countersOf, startOn, succeedOn } from '../support/nic.js';
import { freshAddress, until } from '../support/processes.js';
import { efaSide, LIBEFA, scenario, twoNics, VERSIONS } from './support.js';

const verbs = (...words) => scenario('efa-verbs', ...words);

/** Several scenarios in one run, each of which must succeed. */
const inTurn = (side, commands) => succeedOn(side, 'sh', '-ec', commands.map((words) => words.join(' ')).join('\n'));

/** What went wrong, its status in libefa 65, EFA's own status, and a part of its explanation. */
const ERRORS = [
  ['bad lkey', 4, 5, /lkey \w+ names no registered memory/],
  ['too long', 1, 6, /4097 bytes, and a send carries at most the MTU/],
  ['no receive', 13, 10, /no receive was posted at the peer, and rnr_retry is 0/],
  ['bad qpn', 15, 9, /no working SRD queue pair 0x3000/],
  ['bad qkey', 15, 9, /its Q_Key is 0x1235, and the queue pair's is 0x1234/],
  ['bad rkey', 10, 7, /rkey \w+ names no registered memory/],
  ['bad range', 10, 7, /covers 1048576 bytes at \w+, but 100 bytes/],
  ['short receive', 1, 6, /has room for 99 bytes/],
  ['its send', 9, 11, /receive is shorter than 100 bytes/],
  ['receive with a bad lkey', 4, 5, /receive completes with loc_prot_err/],
  ['its send', 16, 8, /send completes with rem_abort_err/],
  ['unknown peer', 11, 14, /need an address handle for their sender/],
];
/** libefa 44 makes a general error of these. */
const UNKNOWN_TO_44 = [7, 14];

describe('EFA', { ...LIBEFA, concurrency: 2 }, () => {
  test('a silent peer fails its own request, and holds up no other', async () => {
    const { stdout } = await succeedOn(efaSide({ env: VERSIONS[65] }), ...verbs('silent', `::ffff:${freshAddress()}`));
    assert.equal(stdout, 'silent peer: status 20, vendor 15\n');
  });

  for (const [version, env] of Object.entries(VERSIONS)) {
    test(`with libefa ${version}, an error fails its own request with EFA's status, and is explained`, async () => {
      const { stdout, stderr } = await succeedOn(twoNics({ env, explain: true }), ...verbs('errors'));
      const lines = ERRORS.map(([what, status, vendor]) => {
        const isGeneral = version === '44' && UNKNOWN_TO_44.includes(vendor);
        return `${what}: status ${isGeneral ? 21 : status}, vendor ${vendor}\n`;
      });
      assert.equal(stdout, lines.join(''));
      for (const [, , , explanation] of ERRORS) assert.match(stderr, explanation);
    });

    test(`with libefa ${version}: UD and SRD, channels, extended queues, states and refusals, in a strict run`, () => {
      const names = ['lists ud', 'lists srd', 'events', 'senders', 'states', 'drained', 'refusals'];
      return inTurn(
        efaSide({ env, strict: true }),
        names.map((name) => verbs(name)),
      );
    });
  }

  test('writes, unsolicited writes, the queries, and rings that the program writes itself', async () => {
    const commands = ['writes', 'unsolicited', 'queries', 'by_hand'].map((name) => scenario('efa-newer', name));
    const { stdout } = await inTurn(twoNics({ strict: true }), commands);
    assert.equal(stdout, 'capabilities 0x1f, 4096 sends, 10922 receives\n');
  });

  test('a send is tried as often as rnr_retry says, and with 7 until there is a receive', async () => {
    const side = efaSide();
    const script = `${verbs('not_ready', 3).join(' ')}; echo next; read line; ${verbs('not_ready', 7).join(' ')}`;
    const program = startOn(side, ['sh', '-ec', script], { input: null });
    await program.printed(/next/);
    assert.equal((await countersOf(side)).rcvd_rnr_err, 4);
    program.child.stdin.write('\n');
    await until('many retries', async () => (await countersOf(side)).rcvd_rnr_err > 4 + 20);
    program.child.stdin.end('\n');
    await program.succeeded();
    assert.equal(program.stdout, 'send: status 13, vendor 10\nnext\nsent\nsend: status 0, vendor 0\n');
  });

  const lateIn = ({ stdout }) => stdout.match(/\d+/g).map(Number);

  test('messages keep their order by default', async () => {
    assert.deepEqual(lateIn(await succeedOn(twoNics(), ...verbs('stream', 64))), [0, 0]);
  });

  test('a strict run delivers and completes out of order, and names its seed', async () => {
    const ended = await succeedOn(efaSide({ strict: true, seed: 5 }), ...verbs('stream', 500));
    assert.ok(Math.min(...lateIn(ended)) > 0, ended.stdout);
    assert.equal(ended.stderr, 'verbwire: SRD was reordered by --seed 5\n');
  });

  test('so does a rule, within one NIC too', async () => {
    const ended = await succeedOn(efaSide({ fault: 'reorder=10%' }), ...verbs('stream', 500));
    assert.ok(Math.min(...lateIn(ended)) > 0, ended.stdout);
  });

  test('each message arrives once under loss, duplication, corruption and reordering', async () => {
    const fault = ['drop=5%', 'duplicate=10%', 'corrupt=2%', 'reorder=10%'];
    await succeedOn(twoNics({ link: 'udp', fault, expect: 'faults' }), ...verbs('stream', 2000));
  });
});
