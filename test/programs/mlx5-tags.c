// Tag matching through the verbs. The near end sends, and the far end has the shared receive queue.
#include <infiniband/tm_types.h>

#include "mlx5-two-ends.h"

enum { TAGS = 8, SLOT = 1 << 16, PLAIN_ID = 1000, CONTEXT_WORD = 0x1234, WHOLE = IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID };
enum { HEADER = sizeof(struct ibv_tmh), REQUEST = HEADER + sizeof(struct ibv_rvh) };

static struct ibv_srq *srq;
static uint32_t unexpected;

// Slot 0 takes what has no tag or no match.
static uint8_t *slot(unsigned index) { return far.memory + index * SLOT; }

// Without a send queue, the far queue pair leaves rendezvous requests to the device.
static void connect_with(unsigned far_sends) {
  struct ibv_cq *near_cq = ibv_cq_ex_to_cq(near.cq), *far_cq = ibv_cq_ex_to_cq(far.cq);
  MUST(near.qp = ibv_create_qp(near.pd, &(struct ibv_qp_init_attr){.send_cq = near_cq, .recv_cq = near_cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1}, .sq_sig_all = 1}));
  MUST(far.qp = ibv_create_qp(far.pd, &(struct ibv_qp_init_attr){.send_cq = far_cq, .recv_cq = far_cq, .srq = srq, .qp_type = IBV_QPT_RC, .cap = {far_sends, 0, !!far_sends}}));
  connect_ends();
}

static void begin(void) {
  open_ends(IBV_WC_EX_WITH_TM_INFO);
  struct ibv_srq_init_attr_ex init = {.attr = {64, 1}, .srq_type = IBV_SRQT_TM, .pd = far.pd, .cq = ibv_cq_ex_to_cq(far.cq), .tm_cap = {TAGS, 16},
                                      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM};
  MUST(srq = ibv_create_srq_ex(far.context, &init));
  for (int i = 0; i < 64; i++) {
    struct ibv_recv_wr *bad, wr = {PLAIN_ID, .sg_list = &(struct ibv_sge){(uintptr_t)slot(0), SLOT, far.mr->lkey}, .num_sge = 1};
    MUST(ibv_post_srq_recv(srq, &wr, &bad) == 0);
  }
  fill(near.memory, END_BYTES, 3);
  connect_with(0);
}

static struct completion operate(struct ibv_ops_wr *wr, unsigned opcode) {
  struct ibv_ops_wr *bad;
  wr->wr_id = 77, wr->flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC, wr->tm.unexpected_cnt = unexpected;
  MUST(ibv_post_srq_ops(srq, wr, &bad) == 0);
  struct completion c = next(&far);
  MUST(c.id == 77 && c.opcode == opcode);
  return c;
}

// Its id is its slot. Returns its handle, or with `flags` those of the completion.
static uint32_t add_tag(uint64_t tag, uint64_t mask, unsigned index, uint32_t length, unsigned *flags) {
  struct ibv_sge sge = {(uintptr_t)memset(slot(index), 0, SLOT), length, far.mr->lkey};
  struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD, .tm.add = {index, &sge, 1, tag, mask}};
  struct completion c = operate(&wr, IBV_WC_TM_ADD);
  MUST(c.status == IBV_WC_SUCCESS);
  if (flags) *flags = c.flags;
  return wr.tm.handle;
}

static enum ibv_wc_status remove_tag(uint32_t handle) {
  return operate(&(struct ibv_ops_wr){.opcode = IBV_WR_TAG_DEL, .tm.handle = handle}, IBV_WC_TM_DEL).status;
}

static void synchronize(void) { MUST(operate(&(struct ibv_ops_wr){.opcode = IBV_WR_TAG_SYNC}, IBV_WC_TM_SYNC).status == IBV_WC_SUCCESS); }

static enum ibv_wc_status send_tagged(uint8_t operation, uint64_t tag, uint32_t length) {
  *(struct ibv_tmh *)near.memory = (struct ibv_tmh){operation, .app_ctx = htobe32(CONTEXT_WORD), .tag = htobe64(tag)};
  struct ibv_send_wr *bad, wr = {.sg_list = &(struct ibv_sge){(uintptr_t)near.memory, HEADER + length, near.mr->lkey}, .num_sge = 1, .opcode = IBV_WR_SEND};
  MUST(ibv_post_send(near.qp, &wr, &bad) == 0);
  return next(&near).status;
}

// One packet gives one completion. Anything longer tells of its match first.
static void expect_match(unsigned index, uint64_t tag, const void *data, uint32_t length, bool is_whole) {
  struct completion c = next(&far);
  MUST(c.status == IBV_WC_SUCCESS && c.opcode == IBV_WC_TM_RECV && c.id == index && c.tag.tag == tag && c.tag.priv == CONTEXT_WORD);
  MUST((c.flags & WHOLE) == (is_whole ? WHOLE : IBV_WC_TM_MATCH));
  if (!is_whole) c = next(&far);
  MUST(c.status == IBV_WC_SUCCESS && c.id == index && c.flags & IBV_WC_TM_DATA_VALID && c.length == length);
  MUST(memcmp(slot(index), data, length) == 0 && slot(index)[length] == 0);
}

static void matches(uint64_t tag, uint32_t length, unsigned index) {
  MUST(send_tagged(IBV_TMH_EAGER, tag, length) == IBV_WC_SUCCESS);
  expect_match(index, tag, near.memory + HEADER, length, HEADER + length <= 1024);
}

static void arrives_whole(uint8_t operation, uint64_t tag, uint32_t length) {
  MUST(send_tagged(operation, tag, length) == IBV_WC_SUCCESS);
  struct completion c = next(&far);
  MUST(c.status == IBV_WC_SUCCESS && c.id == PLAIN_ID && c.opcode == (operation == IBV_TMH_NO_TAG ? IBV_WC_TM_NO_TAG : IBV_WC_TM_RECV));
  MUST(!(c.flags & WHOLE) && c.length == HEADER + length && memcmp(slot(0), near.memory, c.length) == 0);
}

static void eager(void) {
  uint32_t lengths[] = {0, 1, 1008, 1009, 5000, 60000};
  for (size_t i = 0; i < 3 * COUNT(lengths); i++) {
    add_tag(0xfedcba9876543210 + i, -1, 1, lengths[i % COUNT(lengths)], NULL);
    matches(0xfedcba9876543210 + i, lengths[i % COUNT(lengths)], 1);
  }

  // The oldest that fits wins, and a message without a tag takes none.
  add_tag(0x205, -1, 1, 100, NULL), add_tag(0x100, 0xf00, 2, 100, NULL), add_tag(0x105, -1, 3, 100, NULL);
  arrives_whole(IBV_TMH_NO_TAG, 0x105, 3000);
  matches(0x105, 10, 2), matches(0x105, 20, 3), matches(0x205, 30, 1);
}

static void removal(void) {
  uint32_t first = add_tag(1, -1, 1, 100, NULL), second = add_tag(1, -1, 2, 100, NULL);
  MUST(remove_tag(first) == IBV_WC_SUCCESS);

  // The match is there before the removal, which therefore fails.
  struct ibv_ops_wr *bad, wr = {.opcode = IBV_WR_TAG_DEL, .flags = IBV_OPS_SIGNALED, .tm.handle = second};
  MUST(send_tagged(IBV_TMH_EAGER, 1, 8) == IBV_WC_SUCCESS && ibv_post_srq_ops(srq, &wr, &bad) == 0);
  expect_match(2, 1, near.memory + HEADER, 8, true);
  MUST(next(&far).status == IBV_WC_TM_ERR);

  uint32_t handles[TAGS];
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < TAGS; i++) handles[i] = add_tag(i, -1, 1, 100, NULL);
    for (int i = 0; i < TAGS; i++) MUST(remove_tag(handles[i * 3 % TAGS]) == IBV_WC_SUCCESS);
  }
}

// A tag that is added before the program has seen an unexpected message may be meant for that one.
static void synchronization(void) {
  unsigned flags;
  add_tag(7, -1, 1, 100, &flags);
  MUST(!(flags & IBV_WC_TM_SYNC_REQ));
  arrives_whole(IBV_TMH_EAGER, 8, 4000);
  add_tag(8, -1, 2, 100, &flags);
  MUST(flags & IBV_WC_TM_SYNC_REQ);
  arrives_whole(IBV_TMH_EAGER, 8, 10);
  matches(7, 10, 1);
  unexpected += 1, synchronize();
  arrives_whole(IBV_TMH_RNDV, 8, REQUEST - HEADER);
  unexpected += 2, synchronize();
  matches(8, 10, 2);
}

static void request(uint64_t tag, uint32_t rkey, uint32_t length) {
  *(struct ibv_rvh *)(near.memory + HEADER) = (struct ibv_rvh){htobe64((uintptr_t)near.memory + SLOT), htobe32(rkey), htobe32(length)};
  MUST(send_tagged(IBV_TMH_RNDV, tag, REQUEST - HEADER) == IBV_WC_SUCCESS);
}

static void is_left_to_program(uint32_t room, uint32_t length) {
  add_tag(5, -1, 1, room, NULL), request(5, near.mr->rkey, length);
  struct completion c = next(&far);
  MUST(c.status == IBV_WC_TM_RNDV_INCOMPLETE && c.id == 1 && c.tag.tag == 5 && memcmp(slot(1), near.memory, room < REQUEST ? room : REQUEST) == 0);
}

static void rendezvous(void) {
  uint8_t *notice = near.memory + 2 * SLOT;
  for (uint32_t length = 1; length < SLOT; length *= 15) {
    add_tag(5, -1, 1, length, NULL), request(5, near.mr->rkey, length);
    expect_match(1, 5, near.memory + SLOT, length, false);
    // The device sends its notice again until there is a receive for it.
    offer_receive(&near, notice, 100, near.mr->lkey);
    struct completion c = next(&near);
    MUST(c.status == IBV_WC_SUCCESS && c.length == REQUEST && notice[0] == IBV_TMH_FIN && memcmp(notice + 1, near.memory + 1, REQUEST - 1) == 0);
  }
  is_left_to_program(100, 101), is_left_to_program(8, 101);
  connect_with(4);
  is_left_to_program(100, 100);
}

static void everything(char **arguments) { begin(), eager(), removal(), synchronization(), rendezvous(); }

// Each ends one connection. The list goes on serving the next.
static void failures(char **arguments) {
  begin();
  add_tag(1, -1, 1, 100, NULL);
  MUST(send_tagged(IBV_TMH_EAGER, 1, 101) == IBV_WC_REM_INV_REQ_ERR);
  struct completion c = next(&far);
  MUST(c.status != IBV_WC_SUCCESS && c.id == 1 && slot(1)[100] == 0);

  connect_with(0);
  add_tag(2, -1, 2, 100, NULL), request(2, near.mr->rkey ^ 1, 100);
  MUST(next(&far).flags & IBV_WC_TM_MATCH && (c = next(&far)).status == IBV_WC_TM_RNDV_INCOMPLETE && c.id == 2);

  connect_with(0);
  MUST(send_tagged(IBV_TMH_EAGER, 3, SLOT) == IBV_WC_REM_INV_REQ_ERR && (c = next(&far)).status == IBV_WC_LOC_LEN_ERR && c.id == PLAIN_ID);

  connect_with(0);
  add_tag(4, -1, 3, 100, NULL), matches(4, 100, 3);
  MUST(ibv_destroy_cq(ibv_cq_ex_to_cq(far.cq)) == EBUSY);
}

MAIN(SCENARIO(everything), SCENARIO(failures))
