// What libefa 65 has and 44 has not: writes, further queries, and rings for the program to write itself.
#include "efa.h"

enum { WRITES = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, LONG = 300001 };

static struct end a, b;

static void write_with_immediate(uint32_t length) {
  fill(a.memory, length, length);
  begin_request(&a, 0);
  ibv_wr_rdma_write_imm(a.wr, b.mr->rkey, (uintptr_t)b.memory, htonl(length));
  end_request(&a, part_of(&a, 0, length));
}

static void writes(char **) {
  open_ends(&a, &b, (struct options){.more_operations = WRITES, .rnr_retry = FOR_EVER, .max_inline = 80, .qp.flags = EFADV_QP_FLAGS_INLINE_WRITE});
  for (uint32_t length = 0; length < LONG; length = 3 * length + 1) {
    write_with_immediate(length);
    receive_into(&b, length, part_of(&b, LONG, 0));
    struct ibv_wc wc = next_of(&b);
    MUST(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.wr_id == length);
    MUST(wc.byte_len == length && ntohl(wc.imm_data) == length && is_filled(b.memory, length, length));
    wc = next_of(&a);
    MUST(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RDMA_WRITE);
  }
  unsigned char data[80];
  fill(data, sizeof data, 9);
  begin_request(&a, 0);
  ibv_wr_rdma_write(a.wr, b.mr->rkey, (uintptr_t)b.memory);
  ibv_wr_set_inline_data(a.wr, data, sizeof data);
  ibv_wr_set_ud_addr(a.wr, a.ah, a.peer, QKEY);
  MUST(ibv_wr_complete(a.wr) == 0 && next_of(&a).status == IBV_WC_SUCCESS && is_filled(b.memory, sizeof data, 9));
}

// Such a write takes no receive, if both ends were made for it.
static void unsolicited(char **) {
  open_ends(&a, &b, (struct options){.more_operations = WRITES, .qp.flags = EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV,
                                     .cq.wc_flags = EFADV_WC_EX_WITH_IS_UNSOLICITED});
  write_with_immediate(LONG);
  while (ibv_start_poll(b.cq, &(struct ibv_poll_cq_attr){}) == ENOENT) sched_yield();
  MUST(efadv_wc_is_unsolicited(efadv_cq_from_ibv_cq_ex(b.cq)) && ibv_wc_read_byte_len(b.cq) == LONG && is_filled(b.memory, LONG, LONG));
  ibv_end_poll(b.cq);
  MUST(next_of(&a).status == IBV_WC_SUCCESS);
  b = open_end(true, (struct options){});
  aim(&a, &b), aim(&b, &a);
  write_with_immediate(1);
  struct ibv_wc wc = next_of(&a);
  MUST(wc.status == IBV_WC_REM_INV_REQ_ERR && wc.vendor_err == 18);
}

static void queries(char **) {
  a = open_end(false, (struct options){});
  struct efadv_device_attr device;
  struct efadv_mr_attr region;
  MUST(efadv_query_device(a.context, &device, sizeof device) == 0);
  MUST(efadv_query_mr(a.mr, &region, sizeof region) == 0 && region.ic_id_validity == 0);
  int sends = efadv_get_max_sq_depth(a.context, &(struct efadv_sq_depth_attr){}, sizeof(struct efadv_sq_depth_attr));
  int receives = efadv_get_max_rq_depth(a.context, &(struct efadv_rq_depth_attr){.max_recv_sge = device.max_rq_sge}, sizeof(struct efadv_rq_depth_attr));
  struct ibv_qp_init_attr largest = {.send_cq = a.qp->send_cq, .recv_cq = a.qp->send_cq, .qp_type = IBV_QPT_DRIVER,
                                     .cap = {sends, receives, device.max_sq_sge, device.max_rq_sge, device.inline_buf_size}};
  MUST(efadv_create_driver_qp(a.pd, &largest, EFADV_QP_DRIVER_TYPE_SRD));
  printf("capabilities %#x, %d sends, %d receives\n", device.device_caps, sends, receives);
}

// The entries, as a program outside rdma-core has to state them.
struct send_entry {
  uint16_t id;
  uint8_t control, control2;
  uint16_t qpn, buffers;
  uint32_t immediate;
  uint16_t ah, reserved;
  uint32_t qkey, reserved2[3], length, lkey;
  uint64_t address, second_buffer[2];
};
struct receive_entry {
  uint64_t address;
  uint16_t id, length;
  uint32_t lkey;
};
struct completion {
  uint16_t id;
  uint8_t status, flags;
  uint16_t qpn, length;
};

struct rings {
  struct efadv_wq_attr sends, receives;
  struct efadv_cq_attr cq;
};

static struct rings rings_of(struct end *e) {
  struct rings r;
  MUST(efadv_query_qp_wqs(e->qp, &r.sends, &r.receives, sizeof r.sends) == 0);
  MUST(efadv_query_cq(ibv_cq_ex_to_cq(e->cq), &r.cq, sizeof r.cq) == 0 && r.sends.entry_size == sizeof(struct send_entry));
  return r;
}

static struct completion *completion_at(struct rings *r, unsigned index) {
  struct completion *c = (void *)(r->cq.buffer + index % r->cq.num_entries * r->cq.entry_size);
  while ((__atomic_load_n(&c->flags, __ATOMIC_ACQUIRE) & 1) == index / r->cq.num_entries % 2) sched_yield();
  return c;
}

static void ring(uint32_t *doorbell, uint32_t value) { __atomic_store_n(doorbell, value, __ATOMIC_RELEASE); }

// No call of libefa posts, polls or arms. Every seventh request names an address handle that does not exist.
// The sender never tells the device how far it has read its completions, as only an arming needs that.
static void by_hand(char **) {
  open_ends(&a, &b, (struct options){.has_channel = true});
  struct rings from = rings_of(&a), to = rings_of(&b);
  struct efadv_ah_attr handle;
  MUST(efadv_query_ah(a.ah, &handle, sizeof handle) == 0);
  for (unsigned sent = 0, received = 0; sent < 5 * DEPTH; sent++) {
    bool is_bad = sent % 7 == 6;
    if (!is_bad) {
      ((struct receive_entry *)to.receives.buffer)[received % to.receives.num_entries] =
          (struct receive_entry){(uintptr_t)b.memory, received, SLOT, b.mr->lkey | 3u << 30};
      ring(to.receives.doorbell, received + 1);
      ring(to.cq.doorbell, 1u << 31 | received % 4 << 29 | received);
    }
    fill(a.memory, sent, sent);
    ((struct send_entry *)from.sends.buffer)[sent % DEPTH] =
        (struct send_entry){.id = sent, .control = 0x80, .control2 = 0x1c | sent / DEPTH % 2, .qpn = a.peer, .buffers = 1,
                            .ah = handle.ahn + is_bad, .qkey = QKEY, .length = sent, .lkey = a.mr->lkey, .address = (uintptr_t)a.memory};
    ring(from.sends.doorbell, sent + 1);
    struct completion *c = completion_at(&from, sent);
    MUST(c->id == sent && c->status == (is_bad ? 4 : 0) && c->qpn == a.qp->qp_num);
    if (is_bad) continue;
    struct ibv_cq *cq;
    MUST(ibv_get_cq_event(b.channel, &cq, &(void *){0}) == 0);
    c = completion_at(&to, received);
    MUST(c->id == received++ && c->status == 0 && c->length == sent && is_filled(b.memory, sent, sent));
  }
}

MAIN(SCENARIO(writes), SCENARIO(unsolicited), SCENARIO(queries), SCENARIO(by_hand))
