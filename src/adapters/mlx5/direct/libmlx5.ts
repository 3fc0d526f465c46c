/** The direct verbs of the machine's libmlx5: they show where an object's rings lie. */

import { VerbsError } from '../../../model/errors.js';
import { Arena } from '../../../os/memory.js';
import type { Struct, ValuesOf } from '../../../os/struct.js';
import {
  type Calls,
  created,
  loadLibrary,
  memoryAt,
  type Pointer,
  succeeded,
} from '../../../providers/system/foreign.js';
import { HASH_FORMAT } from '../compression.js';
import { CqeAt, DataAt, RecordAt } from '../layout.js';
import type { ReceiveRings } from '../receive-driver.js';
import { CQ_REQUEST, DV_CONTEXT, DV_CQ, DV_CQ_REQUEST, DV_OBJECTS, DV_QP, DV_WQ } from './abi.js';
import type { SendQueueMemory } from './builder.js';

const FUNCTIONS = {
  mlx5dv_query_device: ['int', 'pointer', 'pointer'],
  mlx5dv_create_cq: ['pointer', 'pointer', 'pointer', 'pointer'],
  mlx5dv_init_obj: ['int', 'pointer', 'uint64'],
} as const;

/** `enum mlx5dv_obj_type` */
const OBJECT_TYPES = { qp: 1, cq: 2, rwq: 8 };

const HAS_CQE_VERSION_1 = 1n;
const ABOUT_COMPRESSION = 1;
const ABOUT_CQE_SIZE = 4;

let library: Calls<typeof FUNCTIONS> | undefined;

function libmlx5(): Calls<typeof FUNCTIONS> {
  library ??= loadLibrary('libmlx5.so.1', 'ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL)', FUNCTIONS);
  return library;
}

/** Refuses a device whose rings our driver cannot read. */
export function checkDirect({ pointer, name }: { pointer: Pointer; name: string }): { canCompress: boolean } {
  const answer = DV_CONTEXT.encode({ comp_mask: ABOUT_COMPRESSION });
  if (libmlx5().mlx5dv_query_device(pointer, answer) !== 0 || !(DV_CONTEXT.read(answer).flags & HAS_CQE_VERSION_1)) {
    throw new VerbsError('EOPNOTSUPP', `${name} is not an mlx5 device, so it has no direct verbs`);
  }
  return { canCompress: (DV_CONTEXT.read(answer)['cqe_comp_caps.supported_format'] & HASH_FORMAT) !== 0 };
}

export function createDirectCq(context: Pointer, size: number, compress: boolean): Pointer {
  const request = DV_CQ_REQUEST.encode({
    comp_mask: ABOUT_CQE_SIZE | (compress ? ABOUT_COMPRESSION : 0),
    cqe_comp_res_format: HASH_FORMAT,
    cqe_size: CqeAt.End,
  });
  return created('mlx5dv_create_cq', libmlx5().mlx5dv_create_cq(context, CQ_REQUEST.encode({ cqe: size }), request));
}

function inspect<S extends Struct>(type: keyof typeof OBJECT_TYPES, object: Pointer, layout: S): ValuesOf<S> {
  const answer = new Arena(layout.size);
  const objects = DV_OBJECTS.encode({ [`${type}.in`]: object, [`${type}.out`]: answer.address });
  succeeded('mlx5dv_init_obj', libmlx5().mlx5dv_init_obj(objects, OBJECT_TYPES[type]));
  return layout.read(Buffer.from(answer.bytes)) as ValuesOf<S>;
}

export function sendRingOf(qpPointer: Pointer): Omit<SendQueueMemory, 'qpn'> {
  const qp = inspect('qp', qpPointer, DV_QP);
  return {
    ring: memoryAt(qp['sq.buf'], qp['sq.wqe_cnt'] * qp['sq.stride']),
    record: memoryAt(qp.dbrec, RecordAt.End),
    register: memoryAt(qp['bf.reg'], 8),
  };
}

export function receiveRingsOf(wqPointer: Pointer, cqPointer: Pointer): ReceiveRings {
  const wq = inspect('rwq', wqPointer, DV_WQ);
  const cq = inspect('cq', cqPointer, DV_CQ);
  if (wq.stride !== DataAt.End) {
    throw new VerbsError('EOPNOTSUPP', `receive entries have ${wq.stride} bytes; is MLX5_RWQ_SIGNATURE set?`);
  }
  return {
    entries: memoryAt(wq.buf, wq.wqe_cnt * wq.stride),
    entryRecord: memoryAt(wq.dbrec, RecordAt.End),
    completions: memoryAt(cq.buf, cq.cqe_cnt * cq.cqe_size),
    completionRecord: memoryAt(cq.dbrec, RecordAt.End),
  };
}
