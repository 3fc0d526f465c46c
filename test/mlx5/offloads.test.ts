import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';
import { holdNic, succeedOn } from '../support/nic.js';
import { freshAddress } from '../support/processes.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

const FLAGS = ['-O1', '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-libverbs', '-lmlx5'];

describe('offloads', { ...needs(VERBS_HEADER, RDMA_CORE_65), concurrency: 2 }, () => {
  const one = { address: freshAddress(), adapter: 'mlx5', seconds: 90 };
  const two = () => ({ ...one, address: [freshAddress(), freshAddress()] });
  const programs = {};
  const explain = async (name, scenario) =>
    (await succeedOn({ ...one, explain: true }, programs[name], scenario)).stderr;
  before(async () => {
    for (const name of ['tags', 'signatures']) programs[name] = compile(`test/programs/mlx5-${name}.c`, ...FLAGS);
    await holdNic(one);
  });

  for (const name of ['tags', 'signatures']) {
    for (const [way, side] of Object.entries({
      'on one NIC': one,
      'on libmlx5 65, strictly': { ...one, env: ON_RDMA_CORE_65, strict: true },
      'between two NICs, with no finding of the sanitizer': { ...two(), sanitize: true },
      'over a wire that loses packets': { ...two(), link: 'udp', fault: 'drop=2%', seed: 1 },
    })) {
      test(`${name} ${way}`, () => succeedOn(side, programs[name], 'everything'));
    }
  }

  test('a failed match or rendezvous ends its connection alone', async () => {
    assert.match(await explain('tags', 'failures'), /rem_access_err.*rkey/);
  });

  test('--explain names a wrong field, and a signature that the device lacks', async () => {
    const text = await explain('signatures', 'mistakes');
    assert.match(text, /lacks the signature or the block size of its wire domain/);
    assert.match(text, /the block that ends at byte 2079 in memory has a wrong reference tag/);
  });

  test('DMA copies', () => succeedOn(one, programs.signatures, 'copies'));
});
