import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';
import * as direct from '../../dist/adapters/mlx5/direct/abi.js';
import { CompletionAt } from '../../dist/model/uverbs-completion.js';
import * as abi from '../../dist/providers/system/abi.js';
import { needs, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

/** The library reads or writes all of these, or they lie inside others. Of the rest we state only the start. */
const WHOLE = [
  'OPERATIONS',
  'DEVICE_ATTRIBUTES',
  'GID_ENTRY',
  'ASYNC_EVENT',
  'ADDRESS',
  'SRQ_ATTRIBUTES',
  'SRQ_REQUEST',
].concat(['QP_CAPACITY', 'QP_REQUEST', 'QP_ATTRIBUTES', 'ELEMENT', 'RECEIVE', 'SEND', 'TYPE_1_BIND', 'CM_PARAMETERS']);

const COMPLETION_FIELDS = {
  wr_id: CompletionAt.Id,
  status: CompletionAt.Status,
  opcode: CompletionAt.Opcode,
  byte_len: CompletionAt.Length,
  imm_data: CompletionAt.Immediate,
  qp_num: CompletionAt.Qpn,
  src_qp: CompletionAt.SourceQpn,
  wc_flags: CompletionAt.Flags,
};

function* claimsAbout(struct, start = '0') {
  const type = `struct ${struct.name}`;
  for (const [name, field] of Object.entries(struct.fields)) {
    if (name.startsWith('_')) continue;
    yield `offsetof(${type}, ${name}) == ${start} + ${struct.offsets[name]}`;
    yield `sizeof(((${type} *)0)->${name}) == ${field.size}`;
    if (field.fields) yield* claimsAbout(field);
  }
}

function* claims() {
  for (const [key, struct] of [...Object.entries(abi), ...Object.entries(direct)]) {
    const isExtension = struct.name === 'verbs_context';
    yield* claimsAbout(struct, isExtension ? `offsetof(struct verbs_context, context) - ${struct.size}` : '0');
    yield `sizeof(struct ${struct.name}) ${WHOLE.includes(key) ? '==' : '>='} ${struct.size}`;
  }
  for (const [name, at] of Object.entries(COMPLETION_FIELDS)) yield `offsetof(struct ibv_wc, ${name}) == ${at}`;
  yield `sizeof(struct ibv_wc) == ${CompletionAt.End}`;
}

for (const [release, folder] of [
  ["the system's rdma-core", '/usr/include'],
  ['rdma-core 65', `${RDMA_CORE_65}/include`],
]) {
  test(`our structures are laid out as in the headers of ${release}`, needs('cc', VERBS_HEADER, folder), () => {
    const assertions = [...claims()].map((claim) => `_Static_assert(${claim}, "${claim}");`);
    const input = [
      '#include <stddef.h>',
      '#include <rdma/rdma_cma.h>',
      '#include <infiniband/mlx5dv.h>',
      ...assertions,
    ].join('\n');
    const { status, stderr } = spawnSync('cc', ['-fsyntax-only', `-I${folder}`, '-xc', '-'], {
      input,
      encoding: 'utf8',
    });
    assert.ok(assertions.length > 300);
    assert.equal(status, 0, stderr);
  });
}
