// What libefa offers since rdma-core 44. The scenarios are listed at the end.
#include "efa.h"
#include <poll.h>

static struct end a, b;

// After each mistake, both queue pairs must go on.
static void outcome(const char *what) {
  print_next(what, &a);
  a.peer = b.qp->qp_num, a.qkey = QKEY;
  send_once(&a, &b);
}

static void errors(char **) {
  open_ends(&a, &b, (struct options){});
  struct ibv_sge some = part_of(&a, 0, 100), no_key = {some.addr, 100, some.lkey ^ 1};
  send_from(&a, 0, no_key), outcome("bad lkey");
  send_from(&a, 0, part_of(&a, 0, 4097)), outcome("too long");
  send_from(&a, 0, some), outcome("no receive");
  a.peer = 0x3000, send_from(&a, 0, some), outcome("bad qpn");
  a.qkey++, send_from(&a, 0, some), outcome("bad qkey");
  read_into(&a, some, b.memory, b.mr->rkey ^ 1), outcome("bad rkey");
  read_into(&a, some, b.memory + MEMORY - 99, b.mr->rkey), outcome("bad range");
  receive_into(&b, 0, part_of(&b, 0, 99)), send_from(&a, 0, some), print_next("short receive", &b), outcome("its send");
  receive_into(&b, 0, (struct ibv_sge){(uintptr_t)b.memory, 100, b.mr->lkey ^ 1});
  send_from(&a, 0, some), print_next("receive with a bad lkey", &b), outcome("its send");
  MUST(ibv_destroy_ah(b.ah) == 0);
  read_into(&a, some, b.memory, b.mr->rkey), outcome("unknown peer");
}

// A request to an address that has no NIC must not hold up the next one.
static void silent(char **arguments) {
  open_ends(&a, &b, (struct options){});
  union ibv_gid nobody;
  MUST(inet_pton(AF_INET6, arguments[0], nobody.raw) == 1);
  struct end lost = a;
  lost.ah = handle_for(&a, nobody);
  send_from(&lost, 0, part_of(&a, SLOT, 100));
  send_once(&a, &b);
  outcome("silent peer");
}

// With a limit of retries the send fails. Without, it waits for the receive.
static void not_ready(char **arguments) {
  int retries = atoi(arguments[0]);
  struct ibv_wc wc;
  open_ends(&a, &b, (struct options){.rnr_retry = retries});
  send_from(&a, 0, part_of(&a, 0, 100));
  if (retries == FOR_EVER) {
    say("sent"), getchar();
    MUST(!poll_once(&a, &wc));
    receive_into(&b, 0, part_of(&b, 0, 100));
  }
  print_next("send", &a);
}

// Each of so many messages must arrive once, and whole. Says how many were overtaken.
static void stream(char **arguments) {
  int count = atoi(arguments[0]), sent = 0, done = 0, arrived = 0, late[2] = {}, latest[2] = {};
  char *has_arrived = calloc(count, 1), is_busy[DEPTH] = {};
  struct ibv_wc wc;
  open_ends(&a, &b, (struct options){.rnr_retry = FOR_EVER});
  for (int slot = 0; slot < DEPTH; slot++) receive_into(&b, slot, part_of(&b, slot * SLOT, SLOT));
  while (done < count || arrived < count) {
    for (; sent < count && !is_busy[sent % DEPTH]; sent++) {
      is_busy[sent % DEPTH] = 1;
      fill(a.memory + sent % DEPTH * SLOT, sent * 37 % 4097, sent);
      send_from(&a, sent, part_of(&a, sent % DEPTH * SLOT, sent * 37 % 4097));
    }
    for (; poll_once(&a, &wc); done++) {
      MUST(wc.status == IBV_WC_SUCCESS && is_busy[wc.wr_id % DEPTH]--);
      if ((int)wc.wr_id < latest[0]) late[0]++;
      else latest[0] = wc.wr_id;
    }
    for (; poll_once(&b, &wc); arrived++) {
      int id = ntohl(wc.imm_data);
      MUST(wc.status == IBV_WC_SUCCESS && !has_arrived[id]++ && wc.src_qp == a.qp->qp_num);
      MUST((int)wc.byte_len == id * 37 % 4097 && is_filled(b.memory + wc.wr_id * SLOT, wc.byte_len, id));
      if (id < latest[1]) late[1]++;
      else latest[1] = id;
      receive_into(&b, wc.wr_id, part_of(&b, wc.wr_id * SLOT, SLOT));
    }
    sched_yield();
  }
  fill(b.memory + MEMORY / 2, MEMORY / 2, 5);
  read_into(&a, part_of(&a, 0, MEMORY / 2), b.memory + MEMORY / 2, b.mr->rkey);
  MUST(next_of(&a).status == IBV_WC_SUCCESS && is_filled(a.memory, MEMORY / 2, 5) && !poll_once(&b, &wc));
  printf("%d completed late, %d arrived late\n", late[0], late[1]);
  close_end(&a), close_end(&b);
}

// Gathered, scattered and inline, by the old way to post. UD's receives begin with 40 bytes of header.
static void lists(char **arguments) {
  bool is_ud = strcmp(arguments[0], "ud") == 0;
  unsigned header = is_ud ? 40 : 0;
  open_ends(&a, &b, (struct options){.is_ud = is_ud});
  for (unsigned round = 0; round < 3 * DEPTH; round++) {
    unsigned length = round % 2 ? 32 : 4096, cut = round % 32;
    struct ibv_sge from[] = {part_of(&a, 0, cut), part_of(&a, cut, length - cut)};
    struct ibv_sge to[] = {part_of(&b, 0, 50), part_of(&b, 50, SLOT)};
    struct ibv_recv_wr *bad_receive, receive = {.wr_id = round, .sg_list = to, .num_sge = 2};
    struct ibv_send_wr *bad, send = {.sg_list = from, .num_sge = 2, .opcode = IBV_WR_SEND, .wr.ud = {a.ah, a.peer, QKEY},
                                     .send_flags = round % 2 ? IBV_SEND_INLINE : 0};
    fill(a.memory, length, round);
    MUST(ibv_post_recv(b.qp, &receive, &bad_receive) == 0 && ibv_post_send(a.qp, &send, &bad) == 0);
    struct ibv_wc wc = next_of(&b);
    MUST(wc.status == IBV_WC_SUCCESS && wc.wr_id == round && wc.byte_len == header + length && !(wc.wc_flags & IBV_WC_WITH_IMM));
    MUST(is_filled(b.memory + header, length, round) && next_of(&a).status == IBV_WC_SUCCESS);
  }
}

static bool takes_event(int milliseconds) {
  struct ibv_cq *cq;
  void *context;
  if (poll(&(struct pollfd){.fd = b.channel->fd, .events = POLLIN}, 1, milliseconds) == 0) return false;
  MUST(ibv_get_cq_event(b.channel, &cq, &context) == 0);
  ibv_ack_cq_events(cq, 1);
  return true;
}

static void events(char **) {
  open_ends(&a, &b, (struct options){.has_channel = true});
  struct ibv_cq *cq = ibv_cq_ex_to_cq(b.cq);
  for (int round = 0; round < 3 * DEPTH; round++) {
    send_once(&a, &b);
    MUST(!takes_event(0));
    // An arming holds through a poll that finds nothing, and counts a completion that came before it.
    if (round % 2) MUST(ibv_req_notify_cq(cq, 0) == 0 && !poll_once(&b, &(struct ibv_wc){}) && !takes_event(0));
    receive_into(&b, 0, part_of(&b, 0, SLOT)), send_from(&a, 0, part_of(&a, 0, 1));
    MUST(next_of(&a).status == IBV_WC_SUCCESS);
    if (round % 2 == 0) MUST(ibv_req_notify_cq(cq, 0) == 0);
    MUST(takes_event(-1) && next_of(&b).status == IBV_WC_SUCCESS);
  }
}

// A receive names its sender by an address handle if there is one, and else by its GID.
static void senders(char **) {
  struct options o = {.cq.wc_flags = EFADV_WC_EX_WITH_SGID};
  a = open_end(false, o), b = open_end(true, o);
  aim(&a, &b);
  for (int is_known = 0; is_known < 2; is_known++) {
    struct efadv_ah_attr handle = {.ahn = 0xffff};
    union ibv_gid gid;
    if (is_known) aim(&b, &a), MUST(efadv_query_ah(b.ah, &handle, sizeof handle) == 0 && handle.ahn != 0xffff);
    receive_into(&b, 9, part_of(&b, 0, SLOT)), send_from(&a, 77, part_of(&a, 0, 5));
    while (ibv_start_poll(b.cq, &(struct ibv_poll_cq_attr){}) == ENOENT) sched_yield();
    MUST(b.cq->status == IBV_WC_SUCCESS && b.cq->wr_id == 9 && ibv_wc_read_byte_len(b.cq) == 5);
    MUST(ntohl(ibv_wc_read_imm_data(b.cq)) == 77 && ibv_wc_read_src_qp(b.cq) == a.qp->qp_num && ibv_wc_read_slid(b.cq) == handle.ahn);
    int error = efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(b.cq), &gid);
    MUST(is_known ? error == -ENOENT : error == 0 && memcmp(&gid, &a.gid, sizeof gid) == 0);
    ibv_end_poll(b.cq);
  }
}

static void states(char **) {
  struct options o = {.rnr_retry = FOR_EVER};
  struct ibv_qp_attr attributes;
  open_ends(&a, &b, o);
  send_once(&a, &b);
  MUST(ibv_query_qp(a.qp, &attributes, IBV_QP_RNR_RETRY | IBV_QP_QKEY, &(struct ibv_qp_init_attr){}) == 0);
  MUST(attributes.rnr_retry == FOR_EVER && attributes.qkey == QKEY);
  receive_into(&a, 0, part_of(&a, SLOT, 1)), send_from(&a, 0, part_of(&a, 0, 1));
  MUST(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
  MUST(next_of(&a).status == IBV_WC_WR_FLUSH_ERR && next_of(&a).status == IBV_WC_WR_FLUSH_ERR);
  send_from(&b, 0, part_of(&b, 0, 1));
  MUST(next_of(&b).status == IBV_WC_REM_INV_RD_REQ_ERR);
  MUST(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE) == 0);
  make_ready(&a, o);
  send_once(&a, &b), send_once(&b, &a);
}

static void refusals(char **) {
  a = open_end(false, (struct options){});
  MUST(!ibv_reg_mr(a.pd, a.memory, 1, ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC) && errno == EOPNOTSUPP);
  MUST(!ibv_create_ah(a.pd, &(struct ibv_ah_attr){.port_num = 1}) && errno == EINVAL);
  MUST(!ibv_create_ah(a.pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh = {a.gid, .sgid_index = 1}}));
  MUST(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.timeout = 1}, IBV_QP_TIMEOUT) != 0);
}

// Leaves two sends that find no receive, and a receive. After a line of input, it prints how they end.
static void waiting(char **) {
  open_ends(&a, &b, (struct options){.rnr_retry = FOR_EVER});
  send_once(&a, &b);
  receive_into(&a, 1, part_of(&a, SLOT, 333));
  for (int id = 2; id <= 3; id++) send_from(&a, id, part_of(&a, 0, 1));
  say("posted"), getchar();
  for (int left = 3; left > 0; left--) {
    struct ibv_wc wc = next_of(&a);
    printf("%d: status %d\n", (int)wc.wr_id, wc.status);
  }
}

// libefa rings no doorbell after an extended poll that drains its queue, so a small queue then seems to overrun.
static void drained(char **) {
  open_ends(&a, &b, (struct options){.is_ud = true, .cq_size = 4});
  for (int i = 0; i < 20; i++) {
    send_from(&a, i, part_of(&a, 0, 1));
    while (ibv_start_poll(a.cq, &(struct ibv_poll_cq_attr){}) == ENOENT) sched_yield();
    MUST(a.cq->status == IBV_WC_SUCCESS && (int)a.cq->wr_id == i && ibv_next_poll(a.cq) == ENOENT);
    ibv_end_poll(a.cq);
  }
}

// Prints how each of three sends ends.
static void three(char **) {
  open_ends(&a, &b, (struct options){});
  for (int i = 0; i < 3; i++) receive_into(&b, 0, part_of(&b, i * SLOT, SLOT));
  for (int i = 0; i < 3; i++) send_from(&a, 0, part_of(&a, 0, 1)), print_next("send", &a);
}

// It has few places for a sweep.
static void to_itself(char **) {
  a = open_end(false, (struct options){});
  aim(&a, &a);
  receive_into(&a, 0, part_of(&a, SLOT, SLOT)), send_from(&a, 0, part_of(&a, 0, 4096));
  for (int i = 0; i < 2; i++) MUST(next_of(&a).status == IBV_WC_SUCCESS);
}

MAIN(SCENARIO(errors), SCENARIO(silent), SCENARIO(not_ready), SCENARIO(stream), SCENARIO(lists), SCENARIO(events),
     SCENARIO(senders), SCENARIO(states), SCENARIO(refusals), SCENARIO(waiting), SCENARIO(drained), SCENARIO(three),
     SCENARIO(to_itself))
