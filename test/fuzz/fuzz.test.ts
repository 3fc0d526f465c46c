/** A short run of the fuzzer, and the evidence that its inputs get past the first checks. */
import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';
import { FIRMWARE_COMMANDS } from '../../dist/adapters/mlx5/devx/dispatch.js';
import { succeed } from '../support/processes.js';
import { inProject, NAMESPACES, needs, VERBS_HEADER } from '../support/tools.js';
import { withSeed } from './dice.js';
import { Network } from './station.js';

const COUNT = 300_000;

describe('mutated input harms neither the daemon nor a transfer beside it', needs(NAMESPACES, VERBS_HEADER), () => {
  let report = {};
  const reached = (target, names) => {
    for (const name of names) assert.ok(report[target][name] > 0, `${target} never reached: ${name}`);
  };
  const traffic = (adapter, kinds) => kinds.map((kind) => `${adapter} ${kind}`);
  const TRAFFIC = [
    ...traffic('rxe', ['rc sent', 'rc served', 'uc sent', 'ud sent']),
    ...traffic('mlx5', ['rc sent', 'xrc_initiator sent', 'xrc_target served', 'dc_initiator sent', 'dc_target served']),
    ...traffic('efa', ['srd sent', 'srd served', 'ud sent']),
    ...traffic('mana', ['rc sent', 'rc served', 'uc sent']),
  ];

  before(async () => {
    const command = [process.execPath, '--import', 'tsx', 'test/fuzz/main.ts', '--seed', 1, '--count', COUNT, '--json'];
    report = JSON.parse((await succeed(command, { cwd: inProject('.'), seconds: 900 })).stdout);
  });

  test('simulated NICs meet mutants in every state, and fail in every way', () => {
    const states = ['reset', 'init', 'rtr', 'rts', 'sqd', 'error'].map((state) => `state ${state}`);
    const statuses = ['success', 'bad_resp_err', 'rem_inv_req_err', 'rem_access_err'].map((name) => `status ${name}`);
    const events = ['Established', 'Rejected', 'Disconnected'].map((name) => `cm event ${name}`);
    reached('simulated', [...states, ...statuses, ...events, 'duplicate_request', 'malformed_pkts', 'bad_qkey']);
  });

  test('commands are obeyed as well as refused', () => {
    const refusals = ['EINVAL', 'EFAULT', 'ENOSPC', 'EOPNOTSUPP'].map((errno) => `mutant refused with ${errno}`);
    reached('commands', ['mutant obeyed', ...refusals]);
  });

  test('every family still moves data among mutated ring entries', () =>
    reached('rings', [...TRAFFIC, 'ring indices']));

  test("every command of mlx5's firmware is obeyed and refused, and its offloads work among mutants", () => {
    const commands = FIRMWARE_COMMANDS.flatMap(({ name }) => [`${name} obeyed`, `${name} refused`]);
    const opcodes = ['SetPsv', 'Umr', 'TagList', 'Mmo'].flatMap((name) => [`${name} done`, `${name} failed`]);
    const events = ['Consumed', 'DataArrived', 'Unexpected', 'Removed', 'ConsumedWithData', 'ConsumedWithRequest'];
    reached('devx', [...commands, ...opcodes, ...events, 'signature errors']);
  });

  test('and among mutated packets, which come by socket and by shared memory', () => {
    reached('packets', [...TRAFFIC, 'connections']);
    reached('end', ['daemon shm_rcvd_pkts', 'daemon out_of_seq_request', 'daemon resp_cqe_error']);
  });

  test('and while rules of every action come and go', () => {
    const actions = ['drop', 'delay', 'link-down', 'device-fatal', 'unplug', 'event', 'fail', 'complete'];
    reached('live', [...actions.map((action) => `${action} fired`), 'changes refused', 'rxe rc sent']);
  });

  test('some mutated rules and control messages are taken', () => {
    reached('rules', ['rules taken']);
    reached('suppressions', ['findings suppressed', 'findings kept']);
    reached('messages', ['runs begun']);
  });
});

test('a write past a region is noticed, and the failure names its seed', async () => {
  const overrun = (dice) => {
    const station = new Network(dice).add();
    const { buffer, byteOffset, length } = station.bytes;
    new Uint8Array(buffer)[byteOffset + length] = 0;
    station.close();
  };
  await assert.rejects(withSeed('simulated', 7, overrun), /left its region\n.*--only simulated --seed 7 --count 1$/);
});
