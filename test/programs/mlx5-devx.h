// Makes queues and keys by firmware commands. A field is its offset and its width in bits, as mlx5_ifc.h lays them out.
#pragma once
#include "mlx5-by-hand.h"

enum { RING = 16, PAGE = 4096, MIB = 1 << 20 };
enum { QPC = 0xc0, PATH = QPC + 0xc0, CONTEXT = 0x80, XRQ_WQ = CONTEXT + 0x400, RMPC = 0x100, WQ = RMPC + 0x180 };
enum { RC = 0, UC = 1, UD = 2, DCI = 5 };
enum { MTT = 1, KLM = 2, KSM = 3 };
enum { BAD_OPERATION = 2, BAD_PARAMETER = 3, BAD_RESOURCE = 5, BAD_QP_STATE = 0x10, BAD_INPUT_LENGTH = 0x50 };

struct box {
  _Alignas(8) uint8_t bytes[0x210];
};

static inline void set(struct box *box, unsigned offset, unsigned width, uint64_t value) {
  for (unsigned bit = offset + width; bit-- > offset; value >>= 1)
    box->bytes[bit / 8] = (box->bytes[bit / 8] & ~(0x80 >> bit % 8)) | (value & 1) << (7 - bit % 8);
}

static inline uint64_t get(const struct box *box, unsigned offset, unsigned width) {
  uint64_t value = 0;
  for (unsigned bit = offset; bit < offset + width; bit++) value = value << 1 | (box->bytes[bit / 8] >> (7 - bit % 8) & 1);
  return value;
}

static inline struct box command(unsigned opcode, uint32_t number) {
  struct box in = {0};
  set(&in, 0, 16, opcode), set(&in, 0x48, 24, number);
  return in;
}

struct object {
  struct mlx5dv_devx_obj *handle;
  uint32_t number;
};

// One umem holds all rings, records and data.
static struct {
  struct ibv_context *context;
  struct mlx5dv_devx_uar *uar;
  struct mlx5dv_devx_umem *umem;
  struct object pd, key;
  uint8_t *memory;
  size_t used;
  uint32_t eqn;
  struct box answer;
} d;

static inline struct object try_create(struct box in) {
  struct mlx5dv_devx_obj *handle = mlx5dv_devx_obj_create(d.context, &in, sizeof in, &d.answer, sizeof d.answer);
  return (struct object){handle, get(&d.answer, 0x48, 24)};
}

static inline struct object create(struct box in) {
  struct object made = try_create(in);
  MUST(made.handle);
  return made;
}

static inline int modify(struct object o, struct box in) { return mlx5dv_devx_obj_modify(o.handle, &in, sizeof in, &d.answer, sizeof d.answer); }

static inline uint64_t query(struct object o, unsigned opcode, unsigned offset, unsigned width) {
  struct box in = command(opcode, o.number);
  MUST(mlx5dv_devx_obj_query(o.handle, &in, 16, &d.answer, sizeof d.answer) == 0);
  return get(&d.answer, offset, width);
}

static inline size_t take(size_t bytes) { return (d.used += (bytes + PAGE - 1) / PAGE * PAGE) - (bytes + PAGE - 1) / PAGE * PAGE; }

static inline uint32_t key_of(struct object key) { return key.number << 8 | 0x42; }

static inline struct box key_command(unsigned mode, uint32_t pd, uint64_t start, uint64_t length) {
  struct box in = command(0x200, 0);
  set(&in, CONTEXT + 0x11, 5, 0x1f), set(&in, CONTEXT + 0x16, 2, mode), set(&in, CONTEXT + 0x20, 32, 0xffffff42);
  set(&in, CONTEXT + 0x68, 24, pd), set(&in, CONTEXT + 0x80, 64, start), set(&in, CONTEXT + 0xc0, 64, length);
  return in;
}

static inline void list(struct box *in, uint32_t length, uint32_t key, uint64_t address) {
  unsigned count = get(in, 0x300, 32), at = 0x880 + 128 * count;
  set(in, at, 32, length), set(in, at + 32, 32, key), set(in, at + 64, 64, address);
  set(in, 0x300, 32, count + 1), set(in, CONTEXT + 0x1a0, 32, count + 1);
}

// With a domain of the verbs, or else one of its own.
static inline void open_devx(struct ibv_pd *pd) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  MUST(d.context = pd ? pd->context : mlx5dv_open_device(devices[0], &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX}));
  MUST((d.uar = mlx5dv_devx_alloc_uar(d.context, MLX5DV_UAR_ALLOC_TYPE_BF)) && mlx5dv_devx_query_eqn(d.context, 0, &d.eqn) == 0);
  d.memory = memset(aligned_alloc(PAGE, MIB), 0, MIB);
  MUST(d.umem = mlx5dv_devx_umem_reg(d.context, d.memory, MIB, IBV_ACCESS_LOCAL_WRITE));
  struct mlx5dv_pd numbered;
  if (pd) MUST(mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {pd, &numbered}}, MLX5DV_OBJ_PD) == 0);
  d.pd = pd ? (struct object){NULL, numbered.pdn} : create(command(0x800, 0));
  struct box in = key_command(MTT, d.pd.number, (uintptr_t)d.memory, MIB);
  set(&in, 0x320, 32, d.umem->umem_id);
  d.key = create(in);
}

struct cq {
  struct object object;
  struct reader reader;
};

static inline struct box cq_command(size_t ring) {
  struct box in = command(0x400, 0);
  set(&in, CONTEXT + 0x20, 32, d.umem->umem_id), set(&in, CONTEXT + 0x1c0, 64, ring + 64 * RING);
  set(&in, CONTEXT + 0x63, 5, 4), set(&in, CONTEXT + 0x68, 24, d.uar->page_id), set(&in, CONTEXT + 0xb8, 8, d.eqn);
  set(&in, 0x280, 64, ring), set(&in, 0x2c0, 32, d.umem->umem_id);
  return in;
}

static inline struct cq create_cq(void) {
  size_t ring = take(PAGE);
  memset(d.memory + ring, 0xff, 64 * RING);
  struct mlx5dv_cq rings = {.buf = d.memory + ring, .dbrec = (void *)(d.memory + ring + 64 * RING), .cqe_cnt = RING, .cqe_size = 64};
  return (struct cq){create(cq_command(ring)), {rings}};
}

static inline void arm(struct cq *cq, unsigned sequence) {
  uint32_t word = sequence << 28 | cq->reader.consumed;
  __atomic_store_n(&cq->reader.ring.dbrec[1], htobe32(word), __ATOMIC_SEQ_CST);
  __atomic_store_n((uint64_t *)((char *)d.uar->base_addr + MLX5_CQ_DOORBELL), htobe64((uint64_t)word << 32 | cq->object.number), __ATOMIC_SEQ_CST);
}

struct receiver {
  uint8_t *ring;
  uint32_t *record;
  unsigned stride, header, posted;
};

static inline void offer(struct receiver *r, void *address, uint32_t length, uint32_t key) {
  uint8_t *entry = r->ring + r->posted++ % RING * r->stride;
  if (r->header) ((struct mlx5_wqe_srq_next_seg *)entry)->next_wqe_index = htobe16(r->posted % RING);
  mlx5dv_set_data_seg((void *)(entry + r->header), length, key, (uintptr_t)address);
  __atomic_store_n(r->record, htobe32(r->posted), __ATOMIC_SEQ_CST);
}

struct rmp {
  struct object object;
  struct receiver receiver;
};

// `wq` is where the command has its work queue.
static inline struct rmp shared_from(struct box in, unsigned wq, bool is_basic) {
  size_t ring = take(PAGE);
  set(&in, wq + 0x48, 24, d.pd.number), set(&in, wq + 0x80, 64, ring + 2048), set(&in, wq + 0x10c, 4, is_basic ? 4 : 5), set(&in, wq + 0x11b, 5, 4);
  set(&in, wq + 0x140, 32, d.umem->umem_id), set(&in, wq + 0x160, 32, d.umem->umem_id), set(&in, wq + 0x180, 64, ring);
  return (struct rmp){create(in), {d.memory + ring, (void *)(d.memory + ring + 2048), is_basic ? 16 : 32, is_basic ? 0 : 16}};
}

static inline struct rmp create_rmp(bool is_cyclic, bool is_basic) {
  struct box in = command(0x90c, 0);
  set(&in, RMPC + 8, 4, 1), set(&in, RMPC + 0x20, 1, is_basic), set(&in, WQ, 4, is_cyclic);
  return shared_from(in, WQ, is_basic);
}

// Its list has four places.
static inline struct rmp create_xrq(struct cq *cq) {
  struct box in = command(0x717, 0);
  set(&in, CONTEXT + 0x14, 4, 1), set(&in, CONTEXT + 0x1c, 4, 1), set(&in, CONTEXT + 0x48, 24, cq->object.number), set(&in, CONTEXT + 0x100, 4, 2);
  return shared_from(in, XRQ_WQ, false);
}

struct qp {
  struct object object;
  struct sender sender;
  struct receiver receiver;
};

static inline struct box qp_command(unsigned type, struct cq *cq, struct rmp *rmp, size_t ring) {
  struct box in = command(0x500, 0);
  set(&in, QPC + 8, 8, type), set(&in, QPC + 0x28, 24, d.pd.number), set(&in, QPC + 0x49, 4, 4), set(&in, QPC + 0x51, 4, 4);
  set(&in, QPC + 0x68, 24, d.uar->page_id), set(&in, QPC + 0x88, 24, 0x777);
  set(&in, QPC + 0x3e8, 24, cq->object.number), set(&in, QPC + 0x4e8, 24, cq->object.number);
  set(&in, QPC + 0x565, 3, rmp ? 1 : type == DCI ? 3 : 0), set(&in, QPC + 0x568, 24, rmp ? rmp->object.number : 0);
  set(&in, QPC + 0x500, 64, ring + 2048), set(&in, QPC + 0x720, 32, d.umem->umem_id);
  set(&in, 0x800, 64, ring), set(&in, 0x840, 32, d.umem->umem_id);
  return in;
}

static inline struct qp qp_from(struct box in) {
  uint8_t *ring = d.memory + get(&in, 0x800, 64);
  struct qp qp = {create(in), {calloc(1, sizeof(struct ibv_qp))}, {ring, (void *)(ring + 2048), 16}};
  qp.sender.qp->qp_num = qp.object.number;
  qp.sender.rings = (struct mlx5dv_qp){.dbrec = qp.receiver.record, .sq = {ring + (get(&in, QPC + 0x565, 3) ? 0 : 16 * RING), RING}, .bf = {d.uar->reg_addr}};
  return qp;
}

static inline struct qp create_qp(unsigned type, struct cq *cq, struct rmp *rmp) { return qp_from(qp_command(type, cq, rmp, take(PAGE))); }

// Each transition takes its own fields of this.
static inline struct box transition(unsigned opcode, struct qp *qp, uint32_t peer) {
  struct box in = command(opcode, qp->object.number);
  set(&in, PATH + 0x128, 8, 1), set(&in, QPC + 0x490, 3, 7), set(&in, QPC + 0x540, 32, 7);
  set(&in, QPC + 0x40, 3, IBV_MTU_1024), set(&in, QPC + 0x43, 5, 30), set(&in, QPC + 0xa8, 24, peer);
  set(&in, PATH + 0x48, 8, 1), set(&in, PATH + 0x58, 8, 64), set(&in, QPC + 0x4a3, 5, 1);
  memcpy(in.bytes + (PATH + 0x80) / 8, own_gid(d.context).raw, 16);
  set(&in, QPC + 0x4a8, 24, 100), set(&in, QPC + 0x3c8, 24, 100);
  set(&in, PATH + 0x40, 5, 14), set(&in, QPC + 0x38d, 3, 7), set(&in, QPC + 0x390, 3, 7);
  return in;
}

static inline void start_qp(struct qp *qp, uint32_t peer) {
  for (unsigned opcode = 0x502; opcode <= 0x504; opcode++) MUST(modify(qp->object, transition(opcode, qp, peer)) == 0);
}

static inline struct object create_dct(struct cq *cq, struct rmp *rmp, uint64_t key, bool matches_tags) {
  struct box in = command(0x710, 0);
  set(&in, CONTEXT + 0x18, 4, matches_tags);
  set(&in, CONTEXT + 0x48, 24, cq->object.number), set(&in, CONTEXT + 0x6c, 3, 7), set(&in, CONTEXT + 0x93, 5, 1);
  set(&in, CONTEXT + 0xa8, 24, rmp->object.number), set(&in, CONTEXT + 0xc8, 24, d.pd.number), set(&in, CONTEXT + 0x100, 64, key);
  set(&in, CONTEXT + 0x145, 3, IBV_MTU_1024), set(&in, CONTEXT + 0x148, 8, 1), set(&in, CONTEXT + 0x168, 8, 1);
  return create(in);
}
