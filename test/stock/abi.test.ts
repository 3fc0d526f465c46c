import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import * as mlx5 from '../../dist/adapters/mlx5/uverbs/abi.js';
import * as ethernet from '../../dist/adapters/mlx5/uverbs/ethernet/abi.js';
import * as rxe from '../../dist/adapters/rxe/uverbs/abi.js';
import * as netlink from '../../dist/host/netlink/abi.js';
import * as protocol from '../../dist/host/shim-protocol.js';
import * as ucma from '../../dist/host/ucma/abi.js';
import * as uverbs from '../../dist/host/uverbs/abi.js';
import * as attributes from '../../dist/os/netlink-attributes.js';
import { Struct } from '../../dist/os/struct.js';
import { run } from '../support/processes.js';
import { inProject, needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';

/** What the C compiler has to find true of the structures of a module. */
function claimsOf(module) {
  const structs = Object.values(module).filter((value) => value instanceof Struct && value.name !== NEWER_THAN_HEADERS);
  assert.ok(structs.length > 0);
  return structs.flatMap(({ name, size, offsets }) => [
    `sizeof(struct ${name}) == ${size}`,
    ...Object.entries(offsets)
      .filter(([field]) => !field.startsWith('_'))
      .map(([field, offset]) => `offsetof(struct ${name}, ${C_NAMES[`${name}.${field}`] ?? field}) == ${offset}`),
  ]);
}

const NEWER_THAN_HEADERS = 'rdma_ucm_write_cm_event';
const C_NAMES = { 'ib_uverbs_dealloc_pd.handle': 'pd_handle', 'ib_uverbs_destroy_qp.handle': 'qp_handle' };

async function check(headers, claims) {
  const source = join(scratchFolder(), 'claims.c');
  const lines = ['stddef.h', ...headers].map((header) => `#include "${header}"`);
  writeFileSync(source, [...lines, ...claims.map((claim) => `_Static_assert(${claim}, "${claim}");`)].join('\n'));
  const { code, stderr } = await run(['cc', '-fsyntax-only', source]);
  assert.equal(code, 0, stderr.match(/error: .*/g)?.join('\n'));
}

const INTERFACES = {
  uverbs: [uverbs, 'rdma/ib_user_verbs.h', 'rdma/rdma_user_ioctl_cmds.h', 'rdma/ib_user_ioctl_verbs.h'],
  netlink: [netlink, 'linux/netlink.h'],
  "netlink's attributes": [attributes, 'linux/netlink.h'],
  rxe: [rxe, 'rdma/rdma_user_rxe.h'],
  mlx5: [mlx5, 'rdma/mlx5-abi.h'],
  'raw Ethernet': [ethernet, 'rdma/ib_user_verbs.h', 'rdma/mlx5-abi.h'],
  'the connection manager': [ucma, 'rdma/rdma_user_cm.h'],
};

for (const [name, [module, ...headers]] of Object.entries(INTERFACES))
  test(`the structures of ${name} are those of the headers`, needs(VERBS_HEADER), () =>
    check(headers, claimsOf(module)),
  );

test('the shim and the daemon agree on their protocol', () => {
  const { DoorbellWord, RequestKind, ReplyAction, HookEffect, PROTOCOL_VERSION, DEVICE_MODE, DOORBELL_SLOTS } =
    protocol;
  const inC = (name) => name.replace(/(?<=.)[A-Z]/g, '_$&').toUpperCase();
  const members = (prefix, values) =>
    Object.entries(values).flatMap(([name, value]) =>
      typeof value === 'number' ? `${prefix}_${inC(name)} == ${value}` : [],
    );
  const words = {
    sleeping: 'Sleeping',
    rung_top: 'Top',
    rung_middle: 'Middle',
    rung: 'Rung',
    allowed: 'Allowed',
    waiting: 'Waiting',
    offer: 'Offer',
  };
  const wordsOf = (struct, places) =>
    Object.entries(places).flatMap(([name, word]) =>
      typeof word !== 'number'
        ? []
        : `${name === 'End' ? `sizeof(struct ${struct})` : `offsetof(struct ${struct}, ${inC(name).toLowerCase()})`} == 4 * ${word}`,
    );
  return check(
    [inProject('native/shim/protocol.h')],
    [
      ...claimsOf(protocol),
      ...Object.entries({ PROTOCOL_VERSION, DEVICE_MODE, DOORBELL_SLOTS, REPORT_COMMAND: protocol.REPORT_COMMAND }).map(
        (pair) => pair.join(' == '),
      ),
      ...members('REQUEST', RequestKind),
      ...members('OBSTACLE', protocol.Obstacle),
      ...members('REPLY', ReplyAction),
      ...members('HOOK', HookEffect),
      ...members('OFFER', { ...protocol.OfferState, Parts: protocol.OFFER_PARTS }),
      ...members('RECORD', { ...protocol.RecordKind, Completions: protocol.RECORD_COMPLETIONS }),
      `STACK_FRAMES == ${protocol.STACK_FRAMES} && LOG_RECORDS == ${protocol.LOG_RECORDS}`,
      `DELIVERED_RANGES == ${protocol.DELIVERED_RANGES}`,
      ...wordsOf('call_log', protocol.LogWord),
      ...wordsOf('call_stack', protocol.StackWord),
      ...wordsOf('call_record', protocol.RecordWord),
      ...wordsOf('waiting', protocol.WaitingWord),
      ...wordsOf('copy_offer', protocol.OfferWord),
      ...Object.entries(words).map(
        ([field, word]) => `offsetof(struct doorbell, ${field}) == 4 * ${DoorbellWord[word]}`,
      ),
      `sizeof(struct doorbell) == 4 * ${DoorbellWord.End}`,
    ],
  );
});
