// Signature keys and DMA copies through libmlx5. The near end has the key, and the far end sees what is on the wire.
#include "mlx5-two-ends.h"

// Most sizes of block leave a rest of the data, which has no field.
enum { DATA = 8 * 4096, APPLICATION = 0x5678, REFERENCE = 0xfffffffe, ALL_BYTES = 0xff };
enum kind { NONE, DIF_CRC, DIF_CHECKSUM, CRC32, CRC32C };

struct domain {
  enum kind kind;
  unsigned block;
  bool is_seeded;
  uint16_t flags;
};

static const unsigned BLOCK_SIZES[] = {512, 520, 4048, 4096, 4160};
static const struct domain PLAIN = {NONE, 512}, DIF = {DIF_CRC, 512, false, MLX5DV_SIG_T10DIF_FLAG_REF_REMAP};

static uint8_t data[DATA], image[END_BYTES];
static struct mlx5dv_mkey *key;
static struct ibv_qp_ex *qp;
static struct mlx5dv_qp_ex *dv;

static unsigned field_bytes(struct domain d) { return d.kind == NONE ? 0 : d.kind < CRC32 ? 8 : 4; }

// Bit by bit, from the definitions.
static uint32_t guard_of(struct domain d, const uint8_t *block) {
  uint32_t state = d.is_seeded ? ~0u : 0;
  if (d.kind == DIF_CHECKSUM) {
    state &= 0xffff;
    for (unsigned i = 0; i < d.block; i += 2) state += block[i] << 8 | block[i + 1], state = (state & 0xffff) + (state >> 16);
    return ~state & 0xffff;
  }
  for (unsigned i = 0; i < 8 * d.block; i++) {
    unsigned high = block[i / 8] >> (7 - i % 8) & 1, low = block[i / 8] >> i % 8 & 1;
    if (d.kind == DIF_CRC) state = state << 1 ^ ((state >> 15 & 1) ^ high ? 0x8bb7 : 0);
    if (d.kind == CRC32) state = state << 1 ^ (state >> 31 ^ high ? 0x04c11db7 : 0);
    if (d.kind == CRC32C) state = state >> 1 ^ ((state & 1) ^ low ? 0x82f63b78 : 0);
  }
  return d.kind == DIF_CRC ? state & 0xffff : d.kind == CRC32 ? ~state : __builtin_bswap32(~state);
}

// Lays out the data as a domain has it, and returns the length of that.
static size_t lay_out(struct domain d, uint8_t *into) {
  uint8_t *at = into;
  for (uint32_t index = 0, done = 0; done < DATA; index++, done += d.block) {
    at = mempcpy(at, data + done, DATA - done < d.block ? DATA - done : d.block);
    if (DATA - done < d.block || d.kind == NONE) continue;
    uint32_t guard = guard_of(d, data + done), reference = REFERENCE + (d.flags & MLX5DV_SIG_T10DIF_FLAG_REF_REMAP ? index : 0);
    at = mempcpy(at, (uint32_t[]){htobe32(d.kind < CRC32 ? guard << 16 | APPLICATION : guard), htobe32(reference)}, field_bytes(d));
  }
  return at - into;
}

static bool holds(struct domain d, const uint8_t *memory) { return memcmp(memory, image, lay_out(d, image)) == 0; }

static void connect_with(uint32_t flags) {
  for (int i = 0; i < 2; i++) {
    struct end *e = i ? &far : &near;
    struct ibv_qp_init_attr_ex init = {.send_cq = ibv_cq_ex_to_cq(e->cq), .recv_cq = ibv_cq_ex_to_cq(e->cq), .qp_type = IBV_QPT_RC,
                                       .cap = {16, 4, 1, 1, 256}, .pd = e->pd, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_LOCAL_INV};
    struct mlx5dv_qp_init_attr more = {MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                       flags | MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE, .send_ops_flags = MLX5DV_QP_EX_WITH_MKEY_CONFIGURE | MLX5DV_QP_EX_WITH_MEMCPY};
    MUST(e->qp = mlx5dv_create_qp(e->context, &init, &more));
  }
  connect_ends();
  qp = ibv_qp_to_qp_ex(near.qp), dv = mlx5dv_qp_ex_from_ibv_qp_ex(qp);
}

static void begin(uint32_t flags) {
  open_ends(0), connect_with(flags);
  MUST(key = mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){near.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE, 4}));
  for (size_t i = 0; i < DATA; i++) data[i] = rand();
}

struct described {
  struct mlx5dv_sig_block_domain domain;
  struct mlx5dv_sig_t10dif dif;
  struct mlx5dv_sig_crc crc;
};

static struct mlx5dv_sig_block_domain *describe(struct domain d, struct described *to) {
  to->dif = (struct mlx5dv_sig_t10dif){d.kind == DIF_CRC ? MLX5DV_SIG_T10DIF_CRC : MLX5DV_SIG_T10DIF_CSUM, -d.is_seeded, APPLICATION, REFERENCE, d.flags};
  to->crc = (struct mlx5dv_sig_crc){d.kind == CRC32 ? MLX5DV_SIG_CRC_TYPE_CRC32 : MLX5DV_SIG_CRC_TYPE_CRC32C, d.is_seeded ? UINT32_MAX : 0};
  to->domain = d.kind < CRC32 ? (struct mlx5dv_sig_block_domain){MLX5DV_SIG_TYPE_T10DIF, {.dif = &to->dif}}
                              : (struct mlx5dv_sig_block_domain){MLX5DV_SIG_TYPE_CRC, {.crc = &to->crc}};
  while (BLOCK_SIZES[to->domain.block_size] != d.block) to->domain.block_size++;
  return d.kind == NONE ? NULL : &to->domain;
}

static void begin_key(struct domain memory, struct domain wire, uint8_t check_mask) {
  ibv_wr_start(qp);
  qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  mlx5dv_wr_mkey_configure(dv, key, 3, &(struct mlx5dv_mkey_conf_attr){0});
  mlx5dv_wr_set_mkey_access_flags(dv, ALL_ACCESS);
  mlx5dv_wr_set_mkey_sig_block(dv, &(struct mlx5dv_sig_block_attr){describe(memory, &(struct described){}), describe(wire, &(struct described){}), 0, check_mask});
}

// The key's memory is the start of the near end's, in two pieces that cut a block.
static void configure(struct domain memory, struct domain wire, uint8_t check_mask) {
  uint32_t length = lay_out(memory, image);
  begin_key(memory, wire, check_mask);
  mlx5dv_wr_set_mkey_layout_list(dv, 2, (struct ibv_sge[]){{(uintptr_t)near.memory, 777, near.mr->lkey}, {(uintptr_t)near.memory + 777, length - 777, near.mr->lkey}});
  MUST(ibv_wr_complete(qp) == 0 && next(&near).status == IBV_WC_SUCCESS);
}

static void post_on(struct end *e, enum ibv_wr_opcode opcode, uint32_t length, unsigned flags) {
  bool is_near = e == &near;
  struct ibv_sge sge = {is_near ? 0 : (uintptr_t)far.memory, length, is_near ? key->lkey : far.mr->lkey};
  struct ibv_send_wr *bad, wr = {.wr_id = opcode, .sg_list = &sge, .num_sge = length > 0, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED | flags,
                                 .wr.rdma = {is_near ? (uintptr_t)far.memory : 0, is_near ? far.mr->rkey : key->rkey}};
  MUST(ibv_post_send(e->qp, &wr, &bad) == 0);
}

enum way { BY_NEAR_END, BY_FAR_END, BY_SEND };

static void move(bool is_outward, enum way way, uint32_t length) {
  struct end *from = is_outward ? &near : &far, *to = is_outward ? &far : &near, *actor = way == BY_SEND ? from : way == BY_NEAR_END ? &near : &far;
  if (way == BY_SEND) offer_receive(to, is_outward ? far.memory : NULL, length, is_outward ? far.mr->lkey : key->lkey);
  post_on(actor, way == BY_SEND ? IBV_WR_SEND : actor == from ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, length, 0);
  MUST(next(actor).status == IBV_WC_SUCCESS && (way != BY_SEND || next(to).length == length));
  if (way != BY_FAR_END) return;
  // The owner of a key hears from its peer before it looks for errors.
  offer_receive(&near, near.memory, 0, near.mr->lkey), post_on(&far, IBV_WR_SEND, 0, 0);
  MUST(next(&far).status == IBV_WC_SUCCESS && next(&near).status == IBV_WC_SUCCESS);
}

static struct mlx5dv_mkey_err key_error(void) {
  struct mlx5dv_mkey_err error;
  MUST(mlx5dv_mkey_check(key, &error) == 0);
  return error;
}

static void converts(struct domain memory, struct domain wire, enum way way) {
  size_t length = lay_out(wire, image);
  lay_out(memory, near.memory), memset(far.memory, 0, END_BYTES);
  configure(memory, wire, ALL_BYTES), move(true, way, length);
  MUST(holds(wire, far.memory) && far.memory[length] == 0 && key_error().err_type == MLX5DV_MKEY_NO_ERR);
  memset(near.memory, 0, END_BYTES);
  configure(memory, wire, ALL_BYTES), move(false, way, length);
  MUST(holds(memory, near.memory) && near.memory[lay_out(memory, image)] == 0 && key_error().err_type == MLX5DV_MKEY_NO_ERR);
}

// The guards that ibverbs-tests expects of a card for 512 bytes of 0xa5. They vouch for `guard_of`.
// Its CRC32s date from when libmlx5 turned their seed around.
static void known_guards(void) {
  uint8_t *block = memset(image, 0xa5, 512);
  MUST(guard_of((struct domain){DIF_CRC, 512, false}, block) == 0x9ec6 && guard_of((struct domain){DIF_CRC, 512, true}, block) == 0xec7d);
  MUST(guard_of((struct domain){CRC32, 512, false}, block) == 0x699aca21 && guard_of((struct domain){CRC32C, 512, false}, block) == 0x4207e6b4);
}

static void conversions(void) {
  unsigned round = 0;
  for (enum kind memory = NONE; memory <= CRC32C; memory++) {
    for (enum kind wire = memory == NONE; wire <= CRC32C; wire++, round++) {
      struct domain d = {memory, BLOCK_SIZES[(round + memory) % 5], round & 1, round & 2 ? MLX5DV_SIG_T10DIF_FLAG_REF_REMAP : 0}, other = d;
      // Fields of the same blocks are copied, and those of other blocks are made anew.
      other.kind = wire;
      converts(d, other, round % 3);
      other.block = BLOCK_SIZES[(round + memory + 1 + round % 4) % 5], other.is_seeded = !d.is_seeded;
      converts(d, other, (round + 1) % 3);
    }
  }
}

// As a disk's driver has it: the data in one buffer, and the fields in another.
static void separate_fields(void) {
  uint8_t *fields = near.memory + DATA;
  begin_key(DIF, DIF, ALL_BYTES);
  mlx5dv_wr_set_mkey_layout_interleaved(dv, DATA / 512, 2, (struct mlx5dv_mr_interleaved[]){{(uintptr_t)near.memory, 512, 0, near.mr->lkey}, {(uintptr_t)fields, 8, 0, near.mr->lkey}});
  MUST(ibv_wr_complete(qp) == 0 && next(&near).status == IBV_WC_SUCCESS);
  move(false, BY_FAR_END, lay_out(DIF, far.memory));
  MUST(memcmp(near.memory, data, DATA) == 0 && key_error().err_type == MLX5DV_MKEY_NO_ERR);
  for (int i = 0; i < DATA / 512; i++) MUST(memcmp(fields + 8 * i, far.memory + 520 * i + 512, 8) == 0);
}

// Block 3 has `bytes` at `at`, and block 5 is wrong as well. Only the first error is reported.
static struct mlx5dv_mkey_err error_with(struct domain d, bool is_outward, enum way way, uint8_t check_mask, unsigned at, const char *bytes) {
  uint8_t *memory = is_outward ? near.memory : far.memory;
  unsigned stride = d.block + field_bytes(d), length = lay_out(d, memory);
  memcpy(memory + 3 * stride + at, bytes, strlen(bytes));
  if (check_mask == ALL_BYTES && !(d.flags & ~MLX5DV_SIG_T10DIF_FLAG_REF_REMAP)) memory[5 * stride] ^= 1;
  configure(is_outward ? d : PLAIN, is_outward ? PLAIN : d, check_mask), move(is_outward, way, is_outward ? DATA : length);
  struct mlx5dv_mkey_err error = key_error();
  MUST(error.err_type == MLX5DV_MKEY_NO_ERR || error.err.sig.offset == 4 * stride - 1);
  return error;
}

// As on a card, `actual` is what the field holds, and `expected` what it should.
static bool is_error(struct mlx5dv_mkey_err e, enum mlx5dv_mkey_err_type type, uint32_t actual, uint32_t expected) {
  return e.err_type == type && e.err.sig.actual_value == actual && e.err.sig.expected_value == expected;
}

static void errors(void) {
  struct domain crc = {CRC32C, 4096}, escaping = DIF, doubly_escaping = DIF;
  escaping.flags |= MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE, doubly_escaping.flags |= MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE;
  for (int round = 0; round < 6; round++) {
    bool out = round & 1;
    enum way way = round % 3;
    MUST(is_error(error_with(DIF, out, way, ALL_BYTES, 512, "\1\2\3"), MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD, 0x102, guard_of(DIF, data + 3 * 512)));
    MUST(is_error(error_with(DIF, out, way, ALL_BYTES, 515, "\1\2"), MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG, 0x5601, APPLICATION));
    MUST(is_error(error_with(DIF, out, way, ALL_BYTES, 519, "\7"), MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG, 7, 1));
    MUST(is_error(error_with(crc, out, way, ALL_BYTES, 4096, "\1\2\3\4"), MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD, 0x1020304, guard_of(crc, data + 3 * 4096)));
    MUST(error_with(DIF, out, way, ALL_BYTES & ~MLX5DV_SIG_MASK_T10DIF_APPTAG, 514, "\1\2").err_type == MLX5DV_MKEY_NO_ERR);
    MUST(error_with(escaping, out, way, ALL_BYTES, 512, "\1\2\xff\xff").err_type == MLX5DV_MKEY_NO_ERR);
    MUST(error_with(doubly_escaping, out, way, ALL_BYTES, 512, "\1\2\xff\xff").err_type == MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD);
    MUST(error_with(doubly_escaping, out, way, ALL_BYTES, 512, "\1\2\xff\xff\xff\xff\xff\xff").err_type == MLX5DV_MKEY_NO_ERR);
  }
}

// A target posts the good answer right behind the data, and cancels it if the data was bad.
static void pipelining(void) {
  struct completion c;
  connect_with(MLX5DV_QP_CREATE_SIG_PIPELINING);
  for (int round = 0; round < 4; round++) {
    bool is_bad = round != 1;
    uint32_t length = lay_out(DIF, far.memory);
    far.memory[9000] ^= is_bad;
    configure(PLAIN, DIF, ALL_BYTES);
    if (!is_bad) offer_receive(&far, far.memory, 0, far.mr->lkey);
    post_on(&near, IBV_WR_RDMA_READ, length, 0), post_on(&near, IBV_WR_SEND, 0, IBV_SEND_FENCE);
    MUST((c = next(&near)).status == IBV_WC_SUCCESS && c.id == IBV_WR_RDMA_READ && (key_error().err_type != MLX5DV_MKEY_NO_ERR) == is_bad);
    if (is_bad) {
      MUST(next_event(near.context).event_type == IBV_EVENT_SQ_DRAINED && mlx5dv_qp_cancel_posted_send_wrs(dv, IBV_WR_SEND) == 1);
      move_to(near.qp, IBV_QPS_RTS, 0);
    }
    MUST((c = next(&near)).status == IBV_WC_SUCCESS && c.id == IBV_WR_SEND && (is_bad ? !poll_end(&far, &c) : next(&far).status == IBV_WC_SUCCESS));
  }
}

static void everything(char **arguments) { begin(0), known_guards(), conversions(), separate_fields(), errors(), pipelining(); }

static enum ibv_wc_status copy(uint32_t to_key, const void *to, uint32_t from_key, const void *from, size_t length) {
  ibv_wr_start(qp);
  qp->wr_flags = IBV_SEND_SIGNALED;
  mlx5dv_wr_memcpy(dv, to_key, (uintptr_t)to, from_key, (uintptr_t)from, length);
  MUST(ibv_wr_complete(qp) == 0);
  struct completion c = next(&near);
  if (c.status != IBV_WC_SUCCESS) connect_with(0);
  else MUST(c.opcode == MLX5DV_WC_MEMCPY && c.length == length);
  return c.status;
}

static void copies(char **arguments) {
  begin(0);
  struct mlx5dv_context about = {.comp_mask = MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH};
  MUST(mlx5dv_query_device(near.context, &about) == 0 && about.max_wr_memcpy_length > 0);
  size_t most = about.max_wr_memcpy_length;
  uint8_t *from = malloc(most), *to = calloc(1, most + 1);
  struct ibv_mr *readable = ibv_reg_mr(near.pd, from, most, 0), *writable = ibv_reg_mr(near.pd, to, most, IBV_ACCESS_LOCAL_WRITE);
  fill(from, most, 1);
  for (size_t length = 1; length <= most; length *= 8)
    MUST(copy(writable->lkey, to, readable->lkey, from, length) == IBV_WC_SUCCESS && memcmp(to, from, length) == 0 && to[length] == 0);

  // Through a signature key, which is how a program has the device make fields without sending anything.
  memcpy(from, data, DATA), configure(DIF, PLAIN, 0);
  MUST(copy(key->lkey, NULL, readable->lkey, from, DATA) == IBV_WC_SUCCESS && holds(DIF, near.memory));

  MUST(copy(readable->lkey, from, writable->lkey, to, 8) == IBV_WC_LOC_PROT_ERR);
  MUST(copy(writable->lkey, to + 1, readable->lkey, from, most) == IBV_WC_LOC_PROT_ERR && to[most] == 0);
  MUST(copy(writable->lkey, to, far.mr->lkey, far.memory, 8) == IBV_WC_LOC_PROT_ERR);
}

static void mistakes(char **arguments) {
  begin(0);
  // The key has the length of its wire domain.
  configure(DIF, PLAIN, ALL_BYTES), post_on(&near, IBV_WR_RDMA_WRITE, DATA + 1, 0);
  MUST(next(&near).status == IBV_WC_LOC_PROT_ERR);

  connect_with(0);
  struct mlx5dv_sig_block_domain crc64 = {MLX5DV_SIG_TYPE_CRC, {.crc = &(struct mlx5dv_sig_crc){MLX5DV_SIG_CRC_TYPE_CRC64_XP10}}};
  ibv_wr_start(qp);
  qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  mlx5dv_wr_mkey_configure(dv, key, 1, &(struct mlx5dv_mkey_conf_attr){0});
  mlx5dv_wr_set_mkey_sig_block(dv, &(struct mlx5dv_sig_block_attr){.wire = &crc64});
  MUST(ibv_wr_complete(qp) == 0 && next(&near).status == IBV_WC_LOC_QP_OP_ERR && next(&near).status == IBV_WC_WR_FLUSH_ERR);

  connect_with(0);
  MUST(error_with(DIF, true, BY_NEAR_END, ALL_BYTES, 519, "\7").err_type == MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG);
  MUST(mlx5dv_destroy_mkey(key) == 0);
}

MAIN(SCENARIO(everything), SCENARIO(copies), SCENARIO(mistakes))
