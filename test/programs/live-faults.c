// Faults that come and go while a program runs. $VERBWIRE is the command. No scenario waits for a change to take effect.
#include <stdarg.h>
#include <sys/mman.h>

#include "cm.h"

__attribute__((format(printf, 1, 2))) static void fault(const char *format, ...) {
  char command[2000] = "$VERBWIRE fault >/dev/null ";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(command + strlen(command), sizeof command - strlen(command), format, arguments);
  va_end(arguments);
  MUST(system(command) == 0);
}

// The event must be there already. With -1, there must be none.
static struct ibv_async_event raised(struct ibv_context *context, int type) {
  struct ibv_async_event event = {0};
  MUST(poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, 0) == (type >= 0));
  if (type < 0) return event;
  MUST(ibv_get_async_event(context, &event) == 0 && (int)event.event_type == type);
  ibv_ack_async_event(&event);
  return event;
}

static int count_devices(void) {
  int count;
  ibv_free_device_list(ibv_get_device_list(&count));
  return count;
}

static struct rdma_cm_id *connect_through(struct rdma_cm_id *listener, const char *address, struct rdma_cm_id **passive) {
  struct rdma_cm_id *id = dial(address);
  add_qp(*passive = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, "hello"));
  MUST(rdma_accept(*passive, NULL) == 0);
  expect(id, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
  expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
  return id;
}

static void obeys(char **words) {
  (void)words;
  struct ibv_context *context = open_context();
  struct loop cut = open_loop(context), spared = open_loop(context), failed = open_loop(context);
  transfer(&cut);
  fault("add drop,qp=%u,direction=out drop,process=other complete,status=rem_op_err,qp=%#x,process=%d", cut.qps[0]->qp_num,
        failed.qps[0]->qp_num, getpid());
  MUST(post_send(&cut, cut.mr) == 0 && post_send(&failed, failed.mr) == 0);
  transfer(&spared);
  MUST(next_status(&cut) == IBV_WC_RETRY_EXC_ERR && next_status(&failed) == IBV_WC_REM_OP_ERR);

  fault("add link-down event=qp_fatal,qp=%u", cut.qps[1]->qp_num);
  raised(context, IBV_EVENT_PORT_ERR);
  MUST(raised(context, IBV_EVENT_QP_FATAL).element.qp == cut.qps[1]);
  fault("clear");
  raised(context, IBV_EVENT_PORT_ACTIVE);
  raised(context, -1);
  transfer(&spared);
}

// The run has two devices, at the addresses given.
static void unplugged(char **addresses) {
  struct ibv_context *context = open_context();
  struct loop l = open_loop(context);
  struct ibv_port_attr port;
  struct rdma_cm_id *passive, *other, *listener = listen_anywhere(RDMA_PS_TCP), *id = new_id(RDMA_PS_TCP);
  // From the second device to the first.
  MUST(rdma_bind_addr(id, at(addresses[1], 0)) == 0 && post_receive(&l) == 0);
  add_qp(route(id, addresses[0]));
  MUST(rdma_connect(id, NULL) == 0);
  add_qp(passive = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, NULL));
  MUST(rdma_accept(passive, NULL) == 0);
  expect(id, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
  expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);

  fault("add unplug,device=%s", context->device->name);
  raised(context, IBV_EVENT_DEVICE_FATAL);
  MUST(count_devices() == 1 && access(context->device->ibdev_path, F_OK) == -1 && !ibv_open_device(context->device));
  MUST(has_event(listener, 0) && expect(listener, RDMA_CM_EVENT_DEVICE_REMOVAL, 0, NULL) == passive);
  expect(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
  MUST(next_status(&l) == IBV_WC_WR_FLUSH_ERR && ibv_query_port(context, 1, &port) == EIO);
  REFUSED(rdma_set_option(passive, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){0}, 1), ENXIO);
  rdma_destroy_qp(passive);
  MUST(rdma_destroy_id(passive) == 0);
  other = new_id(RDMA_PS_TCP);
  REFUSED(rdma_bind_addr(other, at(addresses[0], 0)), ENODEV);
  MUST(rdma_resolve_addr(other, NULL, at(addresses[0], PORT), 1000) == 0);
  expect(other, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV, NULL);
  connect_through(listener, addresses[1], &other);

  fault("remove 1");
  MUST(count_devices() == 2 && access(context->device->ibdev_path, F_OK) == 0);
  MUST(!ibv_alloc_pd(context) && errno == EIO);
  raised(context, -1);
  close_loop(&l);
  id = connect_through(listener, addresses[0], &passive);
  MUST(strcmp(id->verbs->device->name, context->device->name) == 0);
  l = open_loop(id->verbs);
  transfer(&l);
  MUST(ibv_close_device(context) == 0);
}

static void fail_once(const char *verbs) {
  fault("add $(printf 'fail,nth=1,errno=EDOM,verb=%%s ' %s)", verbs);
}

// A call fails with the rule's errno and has no effect, so that it succeeds the second time.
#define MAKES(call) MUST(!(call) && errno == EDOM && (call))
#define RETURNS(call) MUST((call) == EDOM && (call) == 0)
#define SETS_ERRNO(call) MUST((call) != 0 && errno == EDOM && (call) == 0)

static void verbs_fail(char **words) {
  (void)words;
  struct ibv_device *device = ibv_get_device_list(NULL)[0];
  struct ibv_context *context;
  const bool is_mana = strstr(device->name, "mana");
  fail_once("open_device");
  MAKES(context = ibv_open_device(device));
  struct loop l = open_loop(context);
  struct ibv_comp_channel *channel;
  fail_once("query_device query_port query_gid query_qp create_comp_channel rereg_mr resize_cq modify_srq query_srq detach_mcast "
            "destroy_srq destroy_ah dealloc_mw destroy_qp destroy_cq dereg_mr dealloc_pd");
  RETURNS(ibv_query_device(context, &(struct ibv_device_attr){0}));
  RETURNS(ibv_query_port(context, 1, &(struct ibv_port_attr){0}));
  RETURNS(ibv_query_gid_ex(context, 1, 1, &(struct ibv_gid_entry){0}, 0));
  MAKES(channel = ibv_create_comp_channel(context));
  transfer(&l);
  if (!is_mana) {
    struct ibv_srq *srq = ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    struct ibv_qp *ud = ibv_create_qp(l.pd, &(struct ibv_qp_init_attr){.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_UD, .cap = {1, 1, 1, 1, 0}});
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1, .grh = {.dgid = {.raw = {0xff, 1}}, .sgid_index = 1}};
    struct ibv_ah *ah = ibv_create_ah(l.pd, &path);
    struct ibv_mw *window = ibv_alloc_mw(l.pd, IBV_MW_TYPE_1);
    MUST(srq && ud && ah && window && ibv_attach_mcast(ud, &path.grh.dgid, 0) == 0);
    RETURNS(ibv_query_qp(ud, &(struct ibv_qp_attr){0}, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    if (strstr(device->name, "mlx5")) SETS_ERRNO(ibv_rereg_mr(l.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
    RETURNS(ibv_resize_cq(l.cq, 100));
    RETURNS(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
    RETURNS(ibv_query_srq(srq, &(struct ibv_srq_attr){0}));
    RETURNS(ibv_detach_mcast(ud, &path.grh.dgid, 0));
    RETURNS(ibv_destroy_srq(srq));
    RETURNS(ibv_destroy_ah(ah));
    RETURNS(ibv_dealloc_mw(window));
    RETURNS(ibv_destroy_qp(ud));
    MUST(ibv_destroy_qp(l.qps[0]) == 0);
  } else {
    // libmana forgets the queue pair before it asks, and crashes if it is asked again.
    MUST(ibv_destroy_qp(l.qps[0]) == EDOM);
    return;
  }
  MUST(ibv_destroy_qp(l.qps[1]) == 0);
  RETURNS(ibv_destroy_cq(l.cq));
  RETURNS(ibv_dereg_mr(l.mr));
  RETURNS(ibv_dealloc_pd(l.pd));
}

static void cm_fails(char **address) {
  struct rdma_cm_id *listener = listen_anywhere(RDMA_PS_TCP), *passive, *id = connect_through(listener, *address, &passive);
  struct rdma_cm_id *spare = new_id(RDMA_PS_UDP), *refused = dial(*address);
  struct rdma_cm_id *request = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, NULL);
  struct rdma_event_channel *channel;
  struct rdma_cm_event *event;
  fail_once("create_event_channel migrate_id set_option bind_addr join_multicast leave_multicast get_cm_event reject disconnect "
            "resolve_route init_qp_attr");
  MAKES(channel = rdma_create_event_channel());
  SETS_ERRNO(rdma_migrate_id(spare, channel));
  SETS_ERRNO(rdma_set_option(spare, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){0}, 1));
  SETS_ERRNO(rdma_bind_addr(spare, at(*address, 0)));
  SETS_ERRNO(rdma_init_qp_attr(spare, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, &(int){0}));
  SETS_ERRNO(rdma_join_multicast(spare, at("239.1.2.3", 0), NULL));
  SETS_ERRNO(rdma_get_cm_event(channel, &event));
  rdma_ack_cm_event(event);
  SETS_ERRNO(rdma_reject(request, NULL, 0));
  expect(refused, RDMA_CM_EVENT_REJECTED, REFUSED_BY_PROGRAM, NULL);
  SETS_ERRNO(rdma_disconnect(id));
  expect(listener, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
  // The library forgets the group before it asks.
  REFUSED(rdma_leave_multicast(spare, at("239.1.2.3", 0)), EDOM);

  fault("add event=addr_error,nth=1 event=route_error,nth=1 event=rejected,nth=1 fail,verb=destroy_id,nth=1,errno=EDOM");
  SETS_ERRNO(rdma_destroy_id(request));
  id = new_id(RDMA_PS_TCP);
  MUST(rdma_resolve_addr(id, NULL, at(*address, PORT), 1000) == 0);
  MUST(rdma_resolve_addr(expect(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT, NULL), NULL, at(*address, PORT), 1000) == 0);
  expect(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
  SETS_ERRNO(rdma_resolve_route(id, 1000));
  MUST(rdma_resolve_route(expect(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT, NULL), 1000) == 0);
  add_qp(expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL));
  MUST(rdma_connect(id, NULL) == 0);
  expect(id, RDMA_CM_EVENT_REJECTED, REFUSED_BY_PROGRAM, NULL);
  fault("add event=RDMA_CM_EVENT_ADDR_CHANGE");
  expect(spare, RDMA_CM_EVENT_ADDR_CHANGE, 0, NULL);
}

static void locks_memory(char **words) {
  (void)words;
  const size_t page = getpagesize();
  char *memory = mmap(NULL, 8 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_pd *pd = ibv_alloc_pd(open_context());
  struct ibv_mr *earlier = ibv_reg_mr(pd, memory, 2 * page, 0);
  fault("add memlock=%zu,process=live-faults", 4 * page);
  // Two bytes can lie in two pages, and a page counts each time.
  MUST(earlier && ibv_reg_mr(pd, memory + page - 1, 2, 0));
  MUST(!ibv_reg_mr(pd, memory, 1, 0) && errno == ENOMEM);
  MUST(ibv_dereg_mr(earlier) == 0 && ibv_reg_mr(pd, memory, 2 * page, 0));
  fault("clear");
  MUST(ibv_reg_mr(pd, memory, 8 * page, 0));
}

// Under the rule device-fatal,verb=alloc_pd,nth=2.
static void follows_call(char **words) {
  (void)words;
  struct ibv_context *context = open_context();
  MUST(ibv_alloc_pd(context));
  raised(context, -1);
  MUST(ibv_alloc_pd(context) && !ibv_alloc_pd(context) && errno == EIO);
  raised(context, IBV_EVENT_DEVICE_FATAL);
}

MAIN(SCENARIO(obeys), SCENARIO(unplugged), SCENARIO(verbs_fail), SCENARIO(cm_fails), SCENARIO(locks_memory), SCENARIO(follows_call))
