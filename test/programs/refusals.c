// Provokes refusals, and prints the errno of each, so that a test can hold them against what --explain says.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "loop.h"

static void note(int error) {
  if (error) printf("%d\n", abs(error));
}

#define REFUSED(error) ({ int result = (error); MUST(result); note(result); })
#define NOT_MADE(object) REFUSED((object) ? 0 : errno)

// libibverbs makes these again as `write` commands, so no program sees their refusal.
static bool falls_back(int object, int method) {
  switch (object) {
    case 0: return method == 2;
    case 1: case 6: case 8: case 9: case 10: case 11: return method == 0;
    case 3: case 4: case 5: case 12: return method < 2;
    default: return object == 7 && (method == 1 || method == 5);
  }
}

// Every command and every method, known or not, with arguments of zeros.
static void all_commands(struct ibv_context *context) {
  static uint64_t answer[512];
  for (uint32_t code = 0; code < 2 * 64; code++) {
    struct {
      struct ib_uverbs_cmd_hdr header;
      struct ib_uverbs_ex_cmd_hdr extended;
      uint64_t body[20];
    } command = {{code, sizeof command / 4, 128}, {.response = (uintptr_t)answer}, {0}};
    if (code >= 64) command.header = (struct ib_uverbs_cmd_hdr){(code - 64) | IB_USER_VERBS_CMD_FLAG_EXTENDED, COUNT(command.body), 64};
    if (write(context->cmd_fd, &command, sizeof command) < 0) note(errno);
  }
  for (int object = 0; object < 24; object++)
    for (int method = 0; method < 9; method++) {
      struct ib_uverbs_ioctl_hdr call = {sizeof call, object < 20 ? object : 0x1000 + object - 20, method < 8 ? method : 0x1000, .num_attrs = 0};
      if (!falls_back(object, method) && ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, &call) < 0) note(errno);
    }
}

static void posts(struct ibv_context *context) {
  struct loop l = open_loop(context);
  struct ibv_sge elements[100];
  for (size_t i = 0; i < COUNT(elements); i++) elements[i] = (struct ibv_sge){(uintptr_t)l.memory, 2000, l.mr->lkey};
  struct ibv_send_wr *bad_send, send = {.sg_list = elements, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
  struct ibv_recv_wr *bad_receive, receive = {.sg_list = elements, .num_sge = COUNT(elements)};
  int error;
  if (strstr(context->device->name, "mana")) {
    REFUSED(ibv_req_notify_cq(l.cq, 1));
  } else {
    struct ibv_srq *srq = ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    REFUSED(ibv_post_send(l.qps[0], &send, &bad_send));
    REFUSED(ibv_post_recv(l.qps[0], &receive, &bad_receive));
    REFUSED(ibv_post_srq_recv(srq, &receive, &bad_receive));

    struct ibv_qp_init_attr_ex init = {.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}, .pd = l.pd,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND};
    struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
    connect_qp(qp, qp->qp_num);
    struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
    ibv_wr_start(ex);
    ibv_wr_send(ex);
    ibv_wr_set_sge_list(ex, COUNT(elements), elements);
    REFUSED(ibv_wr_complete(ex));
  }
  receive.num_sge = 1;
  while (!(error = ibv_post_recv(l.qps[0], &receive, &bad_receive))) continue;
  note(error);
  while (!(error = post_send(&l, l.mr))) continue;
  note(error);
}

static void all(char **arguments) {
  struct ibv_context *context = open_context();
  struct ibv_pd *pd = ibv_alloc_pd(context);
  if (strstr(context->device->name, "mlx5"))
    NOT_MADE(mlx5dv_devx_obj_create(context, (uint8_t[16]){4}, 16, (uint8_t[16]){0}, 16));
  if (!strstr(context->device->name, "rxe")) NOT_MADE(mmap(NULL, 4096, PROT_READ, MAP_SHARED, context->cmd_fd, 0x7f00l << 12) != MAP_FAILED);
  NOT_MADE(open("/dev/infiniband/uverbs9", O_RDWR) >= 0);
  NOT_MADE(ibv_reg_mr(pd, (void *)8, 8, 0));
  NOT_MADE(ibv_create_cq(context, 1, NULL, &(struct ibv_comp_channel){.context = context, .fd = 600}, 0));
  REFUSED(ibv_query_gid_ex(context, 1, 7, &(struct ibv_gid_entry){0}, 0));
  posts(context);
  all_commands(context);
}

MAIN(SCENARIO(all))
