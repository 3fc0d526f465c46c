// A client that goes wrong in the ways of a buggy program. The first argument names the scenario.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include "loop.h"

static uint64_t answer[8192];

// `body` starts with the address of the response, if there is one.
static bool command(int fd, uint32_t code, const void *body, size_t size) {
  struct {
    struct ib_uverbs_cmd_hdr header;
    char body[512];
  } message = {{code, (sizeof message.header + size) / 4, size >= 8 ? 128 : 0}, {0}};
  memcpy(message.body, body, size);
  return write(fd, &message, sizeof message.header + size) >= 0;
}

static bool ring(int fd, uint32_t qp) {
  struct ib_uverbs_post_send post = {.response = (uintptr_t)answer, .qp_handle = qp};
  return command(fd, IB_USER_VERBS_CMD_POST_SEND, &post, sizeof post);
}

// This context has nothing, so each handle is wrong or another client's.
static void wrong_handles(char **arguments) {
  const uint32_t bare[] = {IB_USER_VERBS_CMD_DEALLOC_PD, IB_USER_VERBS_CMD_DEREG_MR, IB_USER_VERBS_CMD_DESTROY_AH};
  const uint32_t answered[] = {IB_USER_VERBS_CMD_DESTROY_QP, IB_USER_VERBS_CMD_QUERY_QP, IB_USER_VERBS_CMD_DESTROY_CQ, IB_USER_VERBS_CMD_DESTROY_SRQ};
  int fd = open_context()->cmd_fd, cm = open("/dev/infiniband/rdma_cm", O_RDWR);
  for (uint32_t handle = -2; handle != 100; handle++) {
    struct ib_uverbs_destroy_qp body = {.response = (uintptr_t)answer, .qp_handle = handle};
    struct ib_uverbs_modify_qp change = {.qp_handle = handle, .attr_mask = IBV_QP_STATE, .qp_state = IBV_QPS_ERR};
    struct {
      struct rdma_ucm_cmd_hdr header;
      struct rdma_ucm_destroy_id body;
    } destroy = {{RDMA_USER_CM_CMD_DESTROY_ID, sizeof destroy.body, 4}, {(uintptr_t)answer, handle, 0}};
    for (size_t i = 0; i < COUNT(bare); i++) MUST(!command(fd, bare[i], &handle, 4) && errno == ENOENT);
    for (size_t i = 0; i < COUNT(answered); i++) MUST(!command(fd, answered[i], &body, sizeof body) && errno == ENOENT);
    MUST(!command(fd, IB_USER_VERBS_CMD_MODIFY_QP, &change, sizeof change) && errno == ENOENT);
    MUST(!ring(fd, handle) && errno == ENOENT);
    MUST(write(cm, &destroy, sizeof destroy) == -1 && errno == ENOENT);
  }
}

// Mostly small numbers, which name objects and get past the first checks.
static void fill(void *memory, size_t size) {
  uint32_t *words = memory;
  for (size_t i = 0; i < size / 4; i++) words[i] = rand() % 8 == 0 ? (uint32_t)mrand48() : rand() % 2 ? 0 : (uint32_t)rand() % 5;
}

static void send_nonsense(int fd, int cm) {
  uint64_t body[40];
  size_t size = 4 * (rand() % 2 ? 80 : rand() % 80);
  fill(body, sizeof body);
  if (rand() % 8) body[0] = (uintptr_t)answer;
  command(fd, rand() % 42, body, size);

  struct {
    struct rdma_ucm_cmd_hdr header;
    uint64_t body[40];
  } message = {{rand() % 24, size, rand() % 400}, {0}};
  fill(message.body, size);
  for (int i = 0; i < 2; i++)
    if (rand() % 2) message.body[i] = (uintptr_t)answer;
  (void)!write(cm, &message, sizeof message.header + size);

  struct ib_uverbs_ioctl_hdr *call = (void *)body;
  *call = (struct ib_uverbs_ioctl_hdr){.object_id = rand() % 2 ? 0 : rand() % 18, .method_id = rand() % 7, .num_attrs = rand() % 6};
  call->length = sizeof *call + call->num_attrs * sizeof *call->attrs;
  for (int i = 0; i < call->num_attrs; i++) {
    uint16_t length = rand() % 2 ? 4 * (rand() % 3) : rand() % 200;
    call->attrs[i] = (struct ib_uverbs_attr){.attr_id = i, .len = length, .data = length > 8 ? (uintptr_t)answer : (uint64_t)rand() % 40};
  }
  ioctl(fd, RDMA_VERBS_IOCTL, call);
}

static void short_commands(char **arguments) {
  struct loop l = open_loop(open_context());
  int fd = l.context->cmd_fd, cm = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
  for (size_t size = 0; size < 8; size++) MUST(write(fd, answer, size) == -1 && write(cm, answer, size) == -1);
  struct ib_uverbs_create_qp create = {.response = (uintptr_t)answer};
  for (size_t size = 8; size < sizeof create; size += 4) MUST(!command(fd, IB_USER_VERBS_CMD_CREATE_QP, &create, size) && errno == ENOSPC);
  MUST(!command(fd, IB_USER_VERBS_CMD_QUERY_DEVICE, &(uint64_t){8}, 8) && errno == EFAULT);
  MUST(ioctl(fd, RDMA_VERBS_IOCTL, NULL) == -1 && errno == EFAULT);
  transfer(&l);
  for (int left = atoi(arguments[0]); left > 0; left--) send_nonsense(fd, cm);
}

static void scribble_on_shared_memory(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  int found = 0;
  for (char line[512]; fgets(line, sizeof line, maps);) {
    uintptr_t start, end;
    if (!strstr(line, "memfd:verbwire") || sscanf(line, "%lx-%lx", &start, &end) != 2) continue;
    size_t offset = rand() % 2 ? 0 : 4 * (rand() % 200);
    if (rand() % 4) fill((char *)start + offset, 4 * (rand() % 800));
    found++;
  }
  fclose(maps);
  MUST(found > 0);
}

static void scribbled_rings(char **arguments) {
  for (int left = atoi(arguments[0]); left > 0; left--) {
    struct loop l = open_loop(open_context());
    struct ibv_device_attr attributes;
    transfer(&l);
    MUST(post_send(&l, l.mr) == 0);
    for (int i = 0; i < 3; i++) {
      scribble_on_shared_memory();
      for (int q = 0; q < 2; q++) ring(l.context->cmd_fd, l.qps[q]->handle);
      MUST(ibv_query_device(l.context, &attributes) == 0);
    }
    close_loop(&l);
    MUST(ibv_close_device(l.context) == 0);
  }
}

#define EXHAUST(limit, create)               \
  do {                                       \
    int made = 0;                            \
    while (create) made++;                   \
    MUST(errno == ENOMEM);                   \
    printf("%s %d of %d\n", #limit, made, device.limit); \
  } while (0)

// Makes as many as it can of each kind that the arguments name.
static void exhausts(char **arguments) {
  for (; *arguments; arguments++) {
    struct ibv_context *context = open_context();
    struct ibv_device_attr device;
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1, .grh.sgid_index = 1};
    MUST(ibv_query_device(context, &device) == 0 && ibv_query_gid(context, 1, 1, &path.grh.dgid) == 0);
    struct ibv_pd *pd = strcmp(*arguments, "pd") ? ibv_alloc_pd(context) : NULL;
    struct ibv_cq *cq = strcmp(*arguments, "qp") ? NULL : ibv_create_cq(context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
    if (!pd) EXHAUST(max_pd, ibv_alloc_pd(context));
    else if (cq) EXHAUST(max_qp, ibv_create_qp(pd, &init));
    else if (!strcmp(*arguments, "cq")) EXHAUST(max_cq, ibv_create_cq(context, 1, NULL, NULL, 0));
    else if (!strcmp(*arguments, "srq")) EXHAUST(max_srq, ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
    else if (!strcmp(*arguments, "ah")) EXHAUST(max_ah, ibv_create_ah(pd, &path));
    else if (!strcmp(*arguments, "mr")) EXHAUST(max_mr, ibv_reg_mr(pd, answer, 8, 0));
    else EXHAUST(max_mw, ibv_alloc_mw(pd, IBV_MW_TYPE_1));
    MUST(ibv_close_device(context) == 0);
  }
}

static void oversizes(char **arguments) {
  struct loop l = open_loop(open_context());
  struct ibv_device_attr d;
  MUST(ibv_query_device(l.context, &d) == 0);
  for (unsigned over = 0; over < 2; over++) {
    const struct ibv_qp_cap caps[] = {{d.max_qp_wr + over, 1, 1, 1, 0}, {1, d.max_qp_wr + over, 1, 1, 0},
                                      {1, 1, d.max_sge + over, 1, 0},   {1, 1, 1, d.max_sge + over, 0}, {1, 1, 1, 1, 512 + over}};
    const struct ibv_srq_attr srqs[] = {{d.max_srq_wr + over, 1, 0}, {1, d.max_srq_sge + over, 0}};
#define FITS_UNLESS_OVER(create) MUST(over ? !(create) && errno == EINVAL : !!(create))
    FITS_UNLESS_OVER(ibv_create_cq(l.context, d.max_cqe + over, NULL, NULL, 0));
    for (size_t i = 0; i < COUNT(caps); i++)
      FITS_UNLESS_OVER(ibv_create_qp(l.pd, &(struct ibv_qp_init_attr){.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = caps[i]}));
    for (size_t i = 0; i < COUNT(srqs); i++) FITS_UNLESS_OVER(ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = srqs[i]}));
  }
  transfer(&l);
}

MAIN(SCENARIO(wrong_handles), SCENARIO(short_commands), SCENARIO(scribbled_rings), SCENARIO(exhausts), SCENARIO(oversizes))
