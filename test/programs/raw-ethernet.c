// Raw Ethernet through the stock libraries. usage: raw-ethernet flows|entries|work-queues|arp|hold
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define SLOTS 16

static void fail(int line, const char *condition) {
  fprintf(stderr, "line %d: %s (%s)\n", line, condition, strerror(errno));
  exit(1);
}

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *region;
static uint8_t slots[SLOTS][256];
static uint8_t *const outgoing = slots[SLOTS - 1];

struct end {
  struct ibv_cq_ex *cq;
  struct ibv_qp *qp;
};

static struct ibv_cq_ex *create_cq(void) {
  struct ibv_cq_init_attr_ex request = {.cqe = 63, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_FLOW_TAG};
  struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &request);
  CHECK(cq);
  return cq;
}

static struct ibv_sge slot(int index, uint32_t length) {
  return (struct ibv_sge){(uintptr_t)slots[index], length, region->lkey};
}

static struct end create_end(void) {
  struct end end = {.cq = create_cq()};
  struct ibv_cq *cq = ibv_cq_ex_to_cq(end.cq);
  struct ibv_qp_init_attr request = {
      .qp_type = IBV_QPT_RAW_PACKET, .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 2, 1, 128}};
  CHECK(end.qp = ibv_create_qp(pd, &request));
  CHECK(!ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT));
  CHECK(!ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
  CHECK(!ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
  for (int index = 0; index < SLOTS - 1; index++) {
    struct ibv_sge element = slot(index, sizeof *slots);
    struct ibv_recv_wr work = {.wr_id = index, .sg_list = &element, .num_sge = 1}, *refused;
    CHECK(!ibv_post_recv(end.qp, &work, &refused));
  }
  return end;
}

struct completion {
  enum ibv_wc_status status;
  uint32_t length, tag, flags;
  uint8_t *bytes;
};

static struct completion await(struct ibv_cq_ex *cq) {
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) usleep(100);
  struct completion found = {cq->status, ibv_wc_read_byte_len(cq), ibv_wc_read_flow_tag(cq), ibv_wc_read_wc_flags(cq),
                             slots[cq->wr_id % SLOTS]};
  ibv_end_poll(cq);
  return found;
}

static enum ibv_wc_status send_frame(struct end from, uint32_t length, int flags) {
  struct ibv_sge element = slot(SLOTS - 1, length);
  struct ibv_send_wr *refused, work = {
      .opcode = IBV_WR_SEND, .sg_list = &element, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED | flags};
  CHECK(!ibv_post_send(from.qp, &work, &refused));
  return await(from.cq).status;
}

static void put_hex(uint8_t *to, const char *digits) {
  for (int used; sscanf(digits, " %2hhx%n", to++, &used) == 1;) digits += used;
}

// TCP in VXLAN, with no checksum filled in.
enum { TUNNELLED_BYTES = 104, NETWORK_AT = 48, INNER_SOURCE_AT = 79, INNER_PORT_AT = 87 };

static void write_tunnelled(uint8_t network, uint8_t port) {
  put_hex(outgoing, "020000000002 020000000001 0800 4500005a 00000000 40110000 0a000001 0a000002 c000 12b5 0046 0000"
                    "08000000 00000000"
                    "020000000004 020000000003 0800 45000028 00000000 40060000 0b000001 0b000002"
                    "0fa0 0000 00000001 00000000 5002 ffff 0000 0000");
  outgoing[NETWORK_AT] = network;
  outgoing[INNER_PORT_AT] = port;
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, enum ibv_flow_attr_type type) {
  struct ibv_flow *flow = ibv_create_flow(qp, &(struct ibv_flow_attr){.type = type, .port = 1});
  CHECK(flow);
  return flow;
}

static void flows(void) {
  struct end sender = create_end(), receiver = create_end();
  struct {
    struct ibv_flow_attr head;
    struct ibv_flow_spec_tunnel tunnel;
    struct ibv_flow_spec_tcp_udp port;
    struct ibv_flow_spec_action_tag action;
  } rule = {
      {.priority = 1, .num_of_specs = 3, .port = 1},
      {IBV_FLOW_SPEC_VXLAN_TUNNEL, sizeof rule.tunnel, {htonl(7)}, {htonl(0xffffff)}},
      {IBV_FLOW_SPEC_TCP | IBV_FLOW_SPEC_INNER, sizeof rule.port, {htons(80), 0}, {0xffff, 0}},
      {IBV_FLOW_SPEC_ACTION_TAG, sizeof rule.action, 0xabcdef},
  };
  struct ibv_flow *tagging = ibv_create_flow(receiver.qp, &rule.head);
  rule.port.val.dst_port = htons(23);
  rule.action.type = IBV_FLOW_SPEC_ACTION_DROP;
  CHECK(tagging && ibv_create_flow(receiver.qp, &rule.head));
  rule.tunnel.type = IBV_FLOW_SPEC_MPLS;
  CHECK(!ibv_create_flow(receiver.qp, &rule.head) && errno == EOPNOTSUPP);
  create_flow(receiver.qp, IBV_FLOW_ATTR_ALL_DEFAULT);
  // It does not hear itself, or this would be its next completion.
  create_flow(sender.qp, IBV_FLOW_ATTR_ALL_DEFAULT);

  write_tunnelled(7, 23);
  CHECK(send_frame(sender, TUNNELLED_BYTES, 0) == IBV_WC_SUCCESS);
  write_tunnelled(7, 80);
  CHECK(send_frame(sender, TUNNELLED_BYTES, IBV_SEND_INLINE) == IBV_WC_SUCCESS);
  struct completion got = await(receiver.cq);
  CHECK(got.tag == 0xabcdef && got.length == TUNNELLED_BYTES && !memcmp(got.bytes, outgoing, got.length));
  CHECK(!(got.flags & IBV_WC_IP_CSUM_OK));

  write_tunnelled(8, 80);
  CHECK(send_frame(sender, TUNNELLED_BYTES, IBV_SEND_IP_CSUM) == IBV_WC_SUCCESS);
  got = await(receiver.cq);
  CHECK(got.tag == 0 && got.flags & IBV_WC_IP_CSUM_OK && got.bytes[NETWORK_AT] == 8 && (got.bytes[40] || got.bytes[41]));

  CHECK(ibv_destroy_qp(receiver.qp) == EBUSY && !ibv_destroy_flow(tagging));
  write_tunnelled(7, 80);
  CHECK(send_frame(sender, TUNNELLED_BYTES, 0) == IBV_WC_SUCCESS && await(receiver.cq).tag == 0);
  CHECK(send_frame(sender, 13, 0) == IBV_WC_LOC_LEN_ERR);
}

// Entries as VPP writes them: 18 bytes of headers in the entry, and a pointer to the rest.
static void entries(void) {
  struct end sender = create_end(), receiver = create_end();
  create_flow(receiver.qp, IBV_FLOW_ATTR_SNIFFER);
  struct mlx5dv_qp rings = {0};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {sender.qp, &rings}}, MLX5DV_OBJ_QP));
  write_tunnelled(7, 80);
  for (int index = 0; index < 2; index++) {
    struct {
      struct mlx5_wqe_ctrl_seg control;
      struct mlx5_wqe_eth_seg ethernet;
      struct mlx5_wqe_data_seg data;
    } *entry = (void *)((char *)rings.sq.buf + index * sizeof *entry);
    mlx5dv_set_ctrl_seg(&entry->control, index, MLX5_OPCODE_SEND, 0, sender.qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, 4, 0, 0);
    memcpy((char *)&entry->ethernet + offsetof(struct mlx5_wqe_eth_seg, inline_hdr_start), outgoing, 18);
    // The second claims more headers than it has room for.
    entry->ethernet.inline_hdr_sz = htons(index == 0 ? 18 : 500);
    mlx5dv_set_data_seg(&entry->data, TUNNELLED_BYTES - 18, region->lkey, (uintptr_t)outgoing + 18);
    __atomic_store_n(&rings.dbrec[MLX5_SND_DBR], htonl(index + 1), __ATOMIC_SEQ_CST);
    __atomic_store_n((uint64_t *)rings.bf.reg, *(uint64_t *)&entry->control, __ATOMIC_SEQ_CST);
    CHECK(await(sender.cq).status == (index == 0 ? IBV_WC_SUCCESS : IBV_WC_LOC_QP_OP_ERR));
  }
  struct completion got = await(receiver.cq);
  CHECK(got.length == TUNNELLED_BYTES && !memcmp(got.bytes, outgoing, got.length));
}

static int set_state(struct ibv_wq *wq, enum ibv_wq_state state) {
  return ibv_modify_wq(wq, &(struct ibv_wq_attr){.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state});
}

static void work_queues(void) {
  struct end sender = create_end();
  struct ibv_cq_ex *cq = create_cq();
  struct ibv_wq *wqs[2];
  for (int index = 0; index < 2; index++) {
    struct ibv_wq_init_attr request = {.max_wr = 4, .max_sge = 1, .pd = pd, .cq = ibv_cq_ex_to_cq(cq)};
    CHECK((wqs[index] = ibv_create_wq(context, &request)) && !set_state(wqs[index], IBV_WQS_RDY));
    struct ibv_sge element = slot(index, sizeof *slots);
    struct ibv_recv_wr work = {.wr_id = index, .sg_list = &element, .num_sge = 1}, *refused;
    CHECK(!ibv_post_wq_recv(wqs[index], &work, &refused) && !ibv_post_wq_recv(wqs[index], &work, &refused));
  }
  struct ibv_rwq_ind_table *table = ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){1, wqs, 0});
  // With this key, the hash's lowest bit is that of the source address.
  uint8_t key[40] = {[7] = 2};
  struct ibv_qp_init_attr_ex request = {
      .qp_type = IBV_QPT_RAW_PACKET,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
      .pd = pd,
      .rwq_ind_tbl = table,
      .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key, IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_INNER},
  };
  struct mlx5dv_qp_init_attr tunnels = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                        .create_flags = MLX5DV_QP_CREATE_TUNNEL_OFFLOADS};
  struct ibv_qp *qp = mlx5dv_create_qp(context, &request, &tunnels);
  CHECK(table && qp);
  create_flow(qp, IBV_FLOW_ATTR_NORMAL);
  CHECK(ibv_destroy_rwq_ind_table(table) == EBUSY && ibv_destroy_wq(wqs[0]) == EBUSY);

  for (int source = 5; source <= 6; source++) {
    write_tunnelled(7, 80);
    outgoing[INNER_SOURCE_AT] = source;
    CHECK(send_frame(sender, TUNNELLED_BYTES, 0) == IBV_WC_SUCCESS && await(cq).bytes == slots[source & 1]);
  }
  CHECK(!set_state(wqs[1], IBV_WQS_ERR) && await(cq).status == IBV_WC_WR_FLUSH_ERR);
  CHECK(set_state(wqs[1], IBV_WQS_RDY) == EINVAL && !set_state(wqs[1], IBV_WQS_RESET) && !set_state(wqs[1], IBV_WQS_RDY));
}

// Asks who has 10.9.0.1, and prints the answer. With a cable, the question does not come back.
static void arp(void) {
  struct end end = create_end(), listener = create_end();
  create_flow(listener.qp, IBV_FLOW_ATTR_ALL_DEFAULT);
  put_hex(outgoing, "ffffffffffff 020000000002 0806 0001 0800 06 04 0001 020000000002 0a090002 000000000000 0a090001");
  CHECK(send_frame(end, 42, 0) == IBV_WC_SUCCESS);
  uint8_t *answer = await(listener.cq).bytes;
  printf("%02x:%02x:%02x:%02x:%02x:%02x\n", answer[22], answer[23], answer[24], answer[25], answer[26], answer[27]);
}

// Leaves one frame unpolled, until standard input ends.
static void hold(void) {
  struct end sender = create_end(), receiver = create_end();
  create_flow(receiver.qp, IBV_FLOW_ATTR_SNIFFER);
  write_tunnelled(7, 80);
  CHECK(send_frame(sender, TUNNELLED_BYTES, IBV_SEND_IP_CSUM) == IBV_WC_SUCCESS);
  printf("holding %u\n", receiver.qp->qp_num);
  fflush(stdout);
  getchar();
}

int main(int argc, char **argv) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  CHECK(argc == 2 && devices && devices[0]);
  CHECK((context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
  CHECK(region = ibv_reg_mr(pd, slots, sizeof slots, IBV_ACCESS_LOCAL_WRITE));
  if (!strcmp(argv[1], "flows")) flows();
  else if (!strcmp(argv[1], "entries")) entries();
  else if (!strcmp(argv[1], "work-queues")) work_queues();
  else if (!strcmp(argv[1], "arp")) arp();
  else hold();
}
