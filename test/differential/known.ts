/**
 * Where Soft-RoCE 6.1 and verbwire differ, and why verbwire is right. Functions are those of Linux's drivers/infiniband.
 *
 * A rule accounts for one line of a step. `kernel` matches a line that only the kernel logged, and `ours` says what
 * verbwire has in its place: a replacement for the match, a pattern, or nothing. A rule with `ours` alone is for a line
 * that only verbwire logged. `when` must match the call and the kernel's lines. After a rule that `parts`, the two
 * devices are in different states, and the rest of the seed is not compared.
 */
export const KNOWN = [
  {
    name: 'the depths that creation reports',
    why: 'They are those of the queues, as ibv_create_qp(3) says and Linux 6.12 does. 6.1 repeats the request.',
    rules: [{ kernel: /^granted the depths asked for$/, ours: 'granted that' }],
  },
  {
    name: 'fields of completions',
    why: "do_complete claims a GRH for receives that have none, and sets the kernel's bit for an invalidation, which is IBV_WC_IP_CSUM_OK to a program. make_send_cqe claims immediate data for sends, and gives none; and it reports the length of an atomic's list, of which 8 bytes are filled.",
    rules: [
      { kernel: /(?<= [ru]c \[#\d+ recv.* flags=)0x1$/, ours: '0' },
      { kernel: /(?<= [ru]c \[#\d+ recv.* flags=)0x3 /, ours: '0x2 ' },
      { when: /send_inv/, kernel: /(?<= rc \[#\d+ recv.* flags=)0x5$/, ours: '0x8' },
      { kernel: /(?<=\[#\d+ (send|write)_imm .* flags=)0x2$/, ours: '0' },
      { kernel: /(?<=(cmp_swap|fetch_add) 16B.* length=)16/, ours: '8' },
    ],
  },
  {
    name: 'the status for a bad local key or a short receive',
    why: 'The specification names errors of protection, of length and of memory management. copy_data and rxe_do_local_ops report a general one.',
    rules: [
      { kernel: /(?<=!lkey.*\]: )loc_qp_op_err$/, ours: 'loc_prot_err' },
      { kernel: /(?<= rc \[#\d+ local_inv .*!key:(?!foreign).*\]: )loc_qp_op_err$/, ours: 'mw_bind_err' },
      { kernel: /(?<= [ru]c \[#\d+ recv \d{1,3}B.*\]: )loc_qp_op_err$/, ours: 'loc_len_err' },
      { when: /recv \d{1,3}B.*: loc_qp_op_err/, kernel: /(?<=\[#\d+ send.*\]: )rem_op_err$/, ours: 'rem_inv_req_err' },
    ],
  },
  {
    name: 'the receive of a write that is denied',
    why: 'The specification has a status for it, the local access error. rxe_responder gives the remote one.',
    rules: [{ when: /write_imm/, kernel: /(?<= [ru]c \[#\d+ recv.*\]: )rem_access_err$/, ours: 'loc_access_err' }],
  },
  {
    name: 'events that Soft-RoCE lacks',
    why: 'The specification requires them, and ibv_get_async_event(3) lists them. 6.12 has the first.',
    rules: [
      { when: /^state qp\d: err$/m, ours: /^event qp\d: last WQE reached$/ },
      { when: /: rem_access_err$/m, ours: /^event qp\d: local access violation/ },
      { when: /: rem_inv_req_err$/m, ours: /^event qp\d: invalid request/ },
      { when: /^post_send .* to qp\d [ru]c rtr/, ours: /^event qp\d: communication established$/ },
    ],
  },
  {
    name: 'a drained queue that nobody asked about',
    why: 'req_next_wqe ignores en_sqd_async_notify, which ibv_modify_qp(3) documents.',
    rules: [{ when: /^modify_qp .* rts to sqd (?!.*notify=1)/, kernel: /^event qp\d: send queue drained$/ }],
  },
  {
    name: 'a failed UC or UD send',
    why: 'It leads to SQE by the specification and by qp_state_table. Soft-RoCE never enters that state.',
    rules: [{ when: /^post_send qp\d u[cd] .*^state qp\d: err$/ms, ours: /^state qp\d: sqe$/ }],
  },
  {
    name: 'a failure on a queue armed for solicited completions',
    why: 'ibv_req_notify_cq(3) counts every failed completion as solicited. rxe_cq_post is told so only of flushed receives.',
    rules: [{ when: /\]: (\w+_err|flushed)$/m, ours: /^notice cq\d on channel\d, armed for solicited$/ }],
  },
  {
    name: 'the limit of a shared receive queue',
    why: 'ibv_create_srq(3) says that it is irrelevant there, and rxe_srq_from_init arms it. A new limit and a new size must fit each other; rxe_srq_chk_attr compares each with the old value of the other.',
    rules: [
      { when: /^create_srq/, kernel: /^now limit=[1-9]\d*$/, ours: 'now limit=0' },
      { when: /^modify_srq srq\d mask=3 /, kernel: /^= (ok|EINVAL)$/, ours: /^= (ok|EINVAL)$/, parts: true },
    ],
  },
  {
    name: 'a shared receive queue that shrinks',
    why: 'It must keep room for what it holds. rxe_queue_resize rounds the size up before it looks.',
    rules: [{ when: /^modify_srq srq\d mask=1 /, kernel: /^= ok$/, ours: '= EINVAL', parts: true }],
  },
  {
    name: 'memory that cannot be read',
    why: 'ib_umem_get of 6.1 forces its way in. That of 6.12 refuses, as verbwire does.',
    rules: [{ when: /^reg_mr .* access=(0|0x4) inaccessible$/m, kernel: /^= ok$/, ours: '= EFAULT' }],
  },
  {
    name: 'values that no connection can use',
    why: 'An MTU of 0 is not in enum ibv_mtu, and only UD can send to a group. rxe_qp_chk_attr lets both through.',
    rules: [{ when: /odd (path_mtu=0|path:to-group)$/m, kernel: /^= ok$/, ours: '= EINVAL' }],
  },
  {
    name: 'a current state that is not true',
    why: 'The transition that happens is the one to check. rxe_qp_chk_attr takes the word of cur_qp_state.',
    rules: [{ when: /odd cur_qp_state=\d$/m, kernel: /^= ok$/, ours: '= EINVAL' }],
  },
  {
    name: 'a path for a UD queue pair',
    why: 'It is refused either way. _ib_modify_qp looks at its GID before the mask, and blames that.',
    rules: [{ when: /^modify_qp qp\d ud .*odd path:sgid_index/, kernel: /^= ENODATA$/, ours: '= EINVAL' }],
  },
  {
    name: 'a send queue that is draining',
    why: 'By the specification it can be reset, and its attributes change only once it has drained. rxe_qp_chk_attr has it the other way round.',
    rules: [{ when: /^modify_qp .* sqd,draining to (reset|same) /, kernel: /^= /, parts: true }],
  },
  {
    name: "the connection manager's defaults",
    why: 'They are those of 6.12: a shorter packet lifetime, and the right to flush.',
    rules: [
      { kernel: /(?<=^route .* life=)18/, ours: '16' },
      { kernel: /(?<=^attribute id\d: timeout=)19$/, ours: '17' },
      { kernel: /(?<=^attribute id\d: qp_access_flags=)14$/, ours: '270' },
    ],
  },
  {
    name: 'a datagram that is too long',
    why: 'One longer than the receive is dropped, as in 6.12; 6.1 fails the receiver. One longer than the MTU fails, as on a card, so that its sender hears of it; rxe_requester follows the specification, and reports success.',
    rules: [
      { kernel: /^wc qp\d ud \[#\d+ recv \d{1,3}B.*: loc_qp_op_err$/, parts: true },
      { kernel: /(?<= ud \[#\d+ send\w* 4097B.*\]: )success.*/, ours: /4097B.*: loc_(len|prot)_err$/, parts: true },
    ],
  },
  {
    name: 'two path MTUs',
    why: "A packet that does not fit the receiver's MTU is refused, as in rxe_resp_check_length of 6.12. 6.1 checks only writes.",
    rules: [
      { when: /other-mtu/, kernel: /^(memory slot|wc qp\d [ru]c \[#\d+ recv )/, parts: true },
      { when: /other-mtu/, ours: /: rem_inv_req_err$/, parts: true },
    ],
  },
  {
    name: 'a long message with a bad local key',
    why: 'What arrives of a failed request is undefined. Soft-RoCE sends the packets before the fault, and verbwire none.',
    rules: [{ when: /\d{3,}B\/[1-4] !lkey/, kernel: /^memory slot/, parts: true }],
  },
  {
    name: 'a UC write that finds no receive',
    why: 'Only that message is lost. do_class_d1e_error goes on waiting for its end, and drops all later ones.',
    rules: [{ when: /cut-write/, ours: /^(memory slot|wc qp\d uc \[#\d+ recv )/, parts: true }],
  },
  {
    name: 'the length of a list in ibv_wr_set_sge_list',
    why: 'It is the sum of the elements, as in rdma-core 65. Version 44 counts the first for each, and Soft-RoCE believes it.',
    rules: [
      { when: /B\/[2-4](?! inline).* extended$/m, kernel: /^(memory slot|wc )/, parts: true },
      { when: /B\/[2-4](?! inline).* extended$/m, ours: /^memory slot/, parts: true },
    ],
  },
  {
    name: 'the rules of windows',
    why: 'By the specification a window opens only its own range, UC can invalidate one, a queue pair does not wait for a window of type 2B, and a peer that invalidates a wrong key is refused. Soft-RoCE checks the range of the region, lacks the opcode, says EBUSY, and acknowledges.',
    rules: [
      { when: /mw\d !rkey:range/, kernel: /^memory slot|mw\d !rkey:range.*: success/, parts: true },
      { kernel: /^wc qp\d uc \[#\d+ local_inv .*: loc_qp_op_err$/, parts: true },
      { when: /^destroy_qp .* with a window$/m, kernel: /^= EBUSY$/, ours: '= ok', parts: true },
      { kernel: /(?<=send_inv .*!key.*\]: )success.*/, ours: 'rem_access_err', parts: true },
    ],
  },
  {
    name: 'a shared receive queue in another domain',
    why: "Its receives use the keys of its own domain. send_data_in passes the queue pair's.",
    rules: [{ when: /srq:other-domain/, kernel: /^wc qp\d \w+ \[#\d+ recv /, parts: true }],
  },
  {
    name: 'a reset after a read that failed halfway',
    why: 'It forgets the read. rxe_qp_reset keeps comp.opcode, so check_ack takes the next acknowledgement for an error, and reports none.',
    rules: [{ when: /^post_send qp\d rc rts (?!.*_err\b).*: success/s, kernel: /^state qp\d: err$/, parts: true }],
  },
  {
    name: 'loopback addresses',
    why: 'They and the wildcard lead to the NIC, so that programs run on a machine without a network. cma_resolve_loopback picks a device, but leaves addresses that are no GID of it, so no connection follows.',
    rules: [
      { kernel: /^addresses id\d: .*(local=127\.0\.0\.1|peer=0\.0\.0\.0)/, parts: true },
      { kernel: /^route id\d: .*::ffff:127\.0\.0\.1/, parts: true },
      { kernel: /ADDR_ERROR status=-19$/, ours: /^addresses id\d: .*=127\.0\.0\.1/, parts: true },
    ],
  },
  {
    name: 'a second attempt to bind',
    why: 'A call that failed has no effect. rdma_bind_addr_dst keeps its interface, and then misjudges an address that is not ours.',
    rules: [
      { when: /^rdma_.* 192\.0\.2\.77\//, kernel: /^= ENODEV$/, ours: '= EADDRNOTAVAIL' },
      { when: /^rdma_\w+ id\d ipoib fresh .*192\.0\.2\.77\//, kernel: /^= EINVAL$/, ours: '= EADDRNOTAVAIL' },
    ],
  },
  {
    name: 'a connection that one side has ended',
    why: 'Its queue pair number is free at once, since a NIC that starts again repeats its numbers; cm.c keeps it until the DREP. And a DREQ that crosses ours is answered, since the program has disconnected already; cm_dreq_handler lets the peer wait.',
    rules: [
      { when: /^rdma_(connect|accept) .* made-up\d+/, kernel: /REJECTED status=10$/, parts: true },
      { when: /^event .*: DISCONNECTED/m, ours: /^event id\d on channel\d: DISCONNECTED/, parts: true },
    ],
  },
  {
    name: 'a request for a listener that migrates',
    why: 'rdma_migrate_id(3) moves pending events. ucma_migrate_id leaves the new id on the old channel, so librdmacm drops the request.',
    rules: [{ when: /^rdma_migrate_id /, ours: /^event id\d on channel\d: CONNECT_REQUEST/, parts: true }],
  },
  {
    name: 'the first request after a listener has left',
    why: 'It is left for the peer to send again. perftest listens anew while its client connects, and wins that race only on a card.',
    rules: [{ kernel: /(REJECTED status=8|UNREACHABLE status=1) after a listener has left$/, parts: true }],
  },
];

/*
 * What the program does not try, because Linux 6.1 or a library leaves nothing to compare.
 *
 * It crashes:
 * - invalidating a window of type 2 that is free;
 * - in librdmacm, resolving a route, making a queue pair, connecting or accepting on an id without a device.
 *
 * It hangs, or keeps an object for good:
 * - a fence before a read or an atomic, or a local failure behind a request, while that request is sent again;
 * - a read of several packets across two path MTUs;
 * - joining one group under two LIDs;
 * - accepting, rejecting or establishing while the id's own REQ or REP is unanswered.
 *
 * Timing decides:
 * - a short time-out towards a live peer, or after a long one; PSNs that are out of step; a queue pair that sends to itself;
 * - requests behind a read whose response fails, or in one chain with a change of keys;
 * - sends that SQD has held, which start whenever the requester next runs, and a queue after its first overrun;
 * - a request to a group or to a full backlog, and TIMEWAIT_EXIT.
 *
 * Soft-RoCE notices a post in the error state only when something else wakes it, and librxe leaves a refused send in the
 * ring. So the program enters that state again after the first, and resets the queue pair after the second.
 */
