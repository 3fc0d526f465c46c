import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { before, describe, test } from 'node:test';
import { scenario as efaScenario, LIBEFA, VERSIONS } from '../efa/support.js';
import { LIBMANA } from '../mana/support.js';
import { COMPILER, scenario } from '../stock/support.js';
import { holdNic, startOn, statOf } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, pingpong, rping, runPair } from '../support/pairs.js';
import { freshAddress, succeed, until } from '../support/processes.js';
import { needs, WITH_PROGRAMS_OF_65 } from '../support/tools.js';
import { ASAN_RUNTIME, buildSanitized } from './sanitized.js';

describe('under ASan and UBSan', { ...needs(ASAN_RUNTIME, 'ibv_rc_pingpong', 'rping'), ...COMPILER }, () => {
  let copy = {};
  const [near, far] = [freshAddress(), freshAddress()];
  const side = (address, more) => ({ address, place: copy.place, ...more });

  /** A report explains a failure better than the failure does. */
  const clean = (name, options, action) =>
    test(name, options, () => action().finally(() => assert.equal(copy.takeReports(), '')));

  before(async () => {
    copy = buildSanitized();
    await Promise.all([near, far].map((address) => holdNic(side(address))));
  });

  clean('the daemon has the sanitized addon and the runtime', {}, async () => {
    const maps = readFileSync(`/proc/${(await statOf(side(near))).pid}/maps`, 'utf8');
    assert.ok(maps.includes(copy.folder) && maps.includes('libasan'));
  });

  const ADAPTERS = [
    [{ adapter: 'rxe', link: 'udp' }, {}, ALL_OPERATIONS.rc],
    [{ adapter: 'mlx5' }, {}, ALL_OPERATIONS.rc],
    [{ adapter: 'mana', env: WITH_PROGRAMS_OF_65 }, LIBMANA, 'send,write_imm,read'],
  ];
  for (const [options, tools, ops] of ADAPTERS) {
    clean(`stock programs on ${options.adapter}`, tools, async () => {
      const pairs = [pingpong('rc', '-e'), rping(), checkedTransfer({ ops, sges: 3, events: true })];
      for (const pair of pairs) await runPair(pair, side(near, options), side(far, options));
    });
  }

  clean('a stock program on efa', LIBEFA, async () => {
    for (const words of [['errors'], ['lists', 'srd'], ['events']]) {
      const run = side(near, { adapter: 'efa', env: VERSIONS[65] });
      await startOn(run, efaScenario('efa-verbs', ...words)).succeeded();
    }
  });

  clean('threads, forks, descriptors and bad memory', {}, async () => {
    for (const name of ['threads', 'forks', 'dups', 'closes_others', 'bad_memory']) {
      await startOn(side(near), scenario('process-life', name)).succeeded();
    }
  });

  for (const provider of ['soft', 'mana', 'virtio']) {
    clean(`the conformance suite on the provider ${provider}`, {}, async () => {
      const { stdout } = await succeed([...copy.place.verbwire, 'check', '--provider', provider, '--json']);
      assert.ok(JSON.parse(stdout).passed > 0);
    });
  }

  const FAULTS = { heap: /AddressSanitizer: heap-buffer-overflow/, overflow: /signed integer overflow/ };
  for (const [fault, report] of Object.entries(FAULTS)) {
    test(`a planted ${fault} fault is caught in the shim, and in the daemon's addon`, async () => {
      copy.plant(fault, 'planted-here');
      await startOn(side(near), ['sh', '-c', 'exec /bin/true planted-$0', 'here']).ended;
      assert.match(copy.takeReports(), report);
      copy.plant(fault, 'dist/daemon.js');
      const launcher = startOn(side(freshAddress()), ['true']);
      await until('a report from the daemon', () => report.test(copy.takeReports()));
      launcher.kill();
      copy.plant();
    });
  }
});
