import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { CASES } from '../../dist/testing/cases/index.js';
import { run, VERBWIRE } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';

/**
 * Each with its cause in drivers/infiniband/sw/rxe of Linux 6.1. They are left out of the run, since many fail only by
 * their time limit.
 */
const DEVIATIONS = [
  // A bad local key gives loc_qp_op_err: copy_data returns -EINVAL. rxe_requester gives loc_prot_err only for -EFAULT,
  // and send_data_in never does.
  'errors: loc_prot_err(: (.. send|RC write|only the last)| and)',
  // So does a short receive, whose RC sender gets rem_op_err: send_data_in takes only -ENOSPC for a length error.
  'errors: loc_len_err',
  // check_rkey checks the range of the region, never that of the window.
  'windows: .*(before its start|past its end)',
  // do_complete gives user space the kernel's flag, 4. IBV_WC_WITH_INV is 8.
  'windows: .*a send with invalidate',
  // Only windows consult IB_ZERO_BASED for addresses.
  'keys: a zero-based',
  // send_data_in passes the queue pair's domain.
  'srq: its receives use',
  // The driver raises only SQ_DRAINED, CQ_ERR, SRQ_LIMIT_REACHED and the two port events.
  'srq: .*qp_last_wqe_reached',
  'events: (comm_est|qp_access_err|qp_req_err)',
  // During an RNR wait req_retry marks the request as not begun, which req_next_wqe takes for drained.
  'events: sq_drained: it waits',
  // On the return to RTS, rxe_qp_from_attr does not schedule the requester.
  'states: sqd holds',
  // rdma-core's rxe_post_recv writes the ring and does not tell the kernel.
  'states: .. flushes what is posted',
  // Nothing in the driver enters IB_QPS_SQE.
  'states: .. goes on receiving',
  // init_req_packet copies remote_qkey as it is.
  'datagrams: a Q_Key with its top bit',
  // Members on the sender's device get no copy: rxe_prepare loops back only packets for the device's own MAC.
  'multicast: (?!only)',
].join('|');

const SECONDS = 600;

test(
  "the kernel's Soft-RoCE passes all but its known deviations",
  needs('qemu-system-x86_64', NAMESPACES),
  async () => {
    const scratch = scratchFolder();
    const check = [...VERBWIRE, 'check', '--provider', 'system', '--json', '--only', `^(?!${DEVIATIONS})`];
    const command = `${check.map((word) => `'${word}'`).join(' ')} > "$SCRATCH/report.json"`;
    const guest = await run([inProject('test/tools/rxe-guest'), '-t', SECONDS, '-s', scratch, command], {
      seconds: SECONDS + 30,
    });
    assert.ok(guest.code <= 1, guest.output);
    const { passed, skipped, cases } = JSON.parse(readFileSync(join(scratch, 'report.json'), 'utf8'));
    assert.deepEqual(
      cases.filter(({ status }) => status === 'failed'),
      [],
    );
    assert.equal(CASES.length - passed - skipped, 34);
    assert.ok(skipped <= 1);
  },
);
