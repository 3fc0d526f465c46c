import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { startOn, statOf, succeedOn } from '../support/nic.js';
import { newHosts } from '../support/places.js';
import { freshAddress } from '../support/processes.js';
import { compile, NAMESPACES, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

const programs = new Map();

function scenario(program, ...words) {
  const flags = ['-Wno-unused-parameter', '-Wno-missing-field-initializers', '-libverbs', '-lmlx5'];
  if (!programs.has(program)) programs.set(program, compile(`test/programs/mlx5-${program}.c`, ...flags));
  return [programs.get(program), ...words];
}

const FEATURES = ['counters_wrap', 'arms_by_hand', 'timestamps', 'indirect_keys', 'device_memory', 'xrc_is_shared'];

const MISTAKES = [
  'malformed_entries',
  'random_entries',
  'wild_send_record',
  'wild_receive_record',
  'wild_shared_record',
  'wild_completion_record',
  'unreadable_ring',
  'unreachable_address',
  'foreign_key',
  'unsupported_commands',
];

/** The scenarios give way while they wait, unlike stock programs, so they can share the machine. */
const SIDE_BY_SIDE = { concurrency: 3 };

const freshSide = (more) => ({ address: freshAddress(), adapter: 'mlx5', seconds: 60, ...more });
const titleOf = (name) => name.replaceAll('_', ' ');

/** The initiator ends with a wrong access key, which must be refused. */
async function sendOverDc(targetSide, initiatorSide) {
  const target = startOn(targetSide, scenario('features', 'dc_target'), { input: null });
  const [, number] = await target.printed(/target (\d+)\n/);
  await succeedOn(initiatorSide, ...scenario('features', 'dc_initiator', targetSide.address, number));
  await target.printed(/received/);
  const { counters } = await statOf(targetSide);
  target.child.stdin.end();
  await target.succeeded();
  return counters;
}

for (const [library, env, tools] of [
  ['libmlx5 44', {}, needs(VERBS_HEADER)],
  ['libmlx5 65', ON_RDMA_CORE_65, needs(VERBS_HEADER, RDMA_CORE_65)],
]) {
  describe(library, { ...tools, ...SIDE_BY_SIDE }, () => {
    const side = freshSide({ env });

    test('hand-written DC entries arrive on one NIC', () => sendOverDc(side, side));

    test('and over the wire', async () => {
      const counters = await sendOverDc(freshSide({ env, link: 'udp' }), freshSide({ env, link: 'udp' }));
      assert.ok(counters.wire_rcvd_pkts >= 150);
    });

    for (const name of FEATURES) test(titleOf(name), () => succeedOn(side, ...scenario('features', name)));
  });
}

describe('mistakes fail their own queue alone', { ...needs(VERBS_HEADER), ...SIDE_BY_SIDE }, () => {
  const side = freshSide();
  for (const name of MISTAKES) {
    test(titleOf(name), async () => assert.equal((await succeedOn(side, ...scenario('mistakes', name))).stderr, ''));
  }

  test('--explain names the mistake', async () => {
    const explain = async (name) => (await succeedOn({ ...side, explain: true }, ...scenario('mistakes', name))).stderr;
    assert.match(await explain('wild_send_record'), /doorbell record adds 33 blocks to a ring of 32/);
    assert.match(await explain('unreachable_address'), /address vector/);
    const entries = await explain('malformed_entries');
    assert.match(entries, /opcode 0x7f/);
    assert.match(entries, /inline data runs past/);
  });
});

test('DC gets through loss', needs(VERBS_HEADER), async () => {
  const side = freshSide();
  const counters = await sendOverDc(side, { ...side, fault: 'drop=3%', seed: 1 });
  assert.ok(counters.duplicate_request + counters.out_of_seq_request > 0);
});

test('a queue pair can block its own multicast', needs(VERBS_HEADER, NAMESPACES), async () => {
  const [host] = await newHosts(1);
  await succeedOn({ ...host, adapter: 'mlx5' }, ...scenario('features', 'blocks_own_multicast'));
});

describe("the daemon's death", { ...needs(VERBS_HEADER), ...SIDE_BY_SIDE }, () => {
  async function outlive(side, name) {
    const program = startOn(side, scenario('features', name));
    await program.printed(/ready/);
    process.kill((await statOf(side)).pid, 'SIGKILL');
    await program.succeeded();
  }

  test('gives the fatal event, and fails receives and hand-written sends', () =>
    outlive(freshSide(), 'outlives_daemon'));

  for (const adapter of ['mlx5', 'rxe']) {
    test(`fails a receive that is half filled, on ${adapter}`, () =>
      outlive(freshSide({ adapter, fault: 'drop,opcode=send,nth=2,every=1' }), 'outlives_daemon_in_message'));
  }
});
