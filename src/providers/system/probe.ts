/** What no verb reports about a device is found by trying it, on objects that are made for the purpose. */
import { constants } from 'node:os';
import type { QpType } from '../../model/attributes.js';
import type { Feature } from '../../model/features.js';
import { LIMITS } from '../../model/limits.js';
import { QP_ATTRIBUTES, QP_REQUEST } from './abi.js';
import { QP_TYPE_CODES } from './attributes.js';
import type { Context } from './context.js';
import { created, lastErrno, type Pointer } from './foreign.js';

export interface Findings {
  readonly features: Partial<Record<Feature, boolean>>;
  readonly maxInline: number;
}

const INLINE_SIZES = [LIMITS.maxInline, 256, 128, 64, 32];
const LEAST_INLINE = 16;

const { EINVAL, ENOSYS, EOPNOTSUPP } = constants.errno;

/** Any other failure, such as a lack of memory, says nothing about the device. */
const isSupported = (errno: number): boolean => ![EINVAL, ENOSYS, EOPNOTSUPP].includes(Math.abs(errno));

function probeWith({ verbs, operations }: Context, pd: Pointer, cq: Pointer): Findings {
  /** Returns the errno of the creation, or else of `use`. */
  const tryQp = (type: QpType, max_inline_data: number, use = (_qp: Pointer): number => 0): number => {
    const cap = { max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1, max_inline_data };
    const qp = verbs.ibv_create_qp(
      pd,
      QP_REQUEST.encode({ send_cq: cq, recv_cq: cq, cap, qp_type: QP_TYPE_CODES[type] }),
    );
    if (qp === null) return lastErrno();
    const errno = use(qp);
    verbs.ibv_destroy_qp(qp);
    return errno;
  };
  const query = (qp: Pointer): number => verbs.ibv_query_qp(qp, QP_ATTRIBUTES.encode({}), 1, QP_REQUEST.encode({}));

  const takesInline = (bytes: number): boolean => isSupported(tryQp('rc', bytes));
  const maxInline = takesInline(LEAST_INLINE) ? (INLINE_SIZES.find(takesInline) ?? LEAST_INLINE) : 0;
  const features = {
    rc: maxInline > 0 || isSupported(tryQp('rc', 0)),
    uc: isSupported(tryQp('uc', 0)),
    ud: isSupported(tryQp('ud', 0)),
    inline: maxInline > 0,
    query: isSupported(tryQp('rc', 0, query)),
    cq_resize: isSupported(verbs.ibv_resize_cq(cq, 8)),
    solicited: isSupported(operations.req_notify_cq(cq, 1)),
  };
  return { features, maxInline };
}

export function probe(context: Context): Findings {
  const { verbs, pointer } = context;
  const pd = created('ibv_alloc_pd', verbs.ibv_alloc_pd(pointer));
  const cq = verbs.ibv_create_cq(pointer, 4, null, null, 0);
  try {
    return probeWith(context, pd, created('ibv_create_cq', cq));
  } finally {
    if (cq !== null) verbs.ibv_destroy_cq(cq);
    verbs.ibv_dealloc_pd(pd);
  }
}
