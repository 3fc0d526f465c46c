/* The calls of librdmacm. That library itself crashes on some of them if the id has no device, and those are left out. */
#include "cm.h"
#include <arpa/inet.h>

static const char *const HOSTS[] = { OWN_ADDRESS, "0.0.0.0", "::", "127.0.0.1", "192.0.2.77", "239.1.2.3", "239.1.2.4" };
static const char *const PHASES[] = { "fresh", "bound",	   "listening", "addressed",	"routed", "waiting",
				      "asked", "answered", "connected", "disconnected", "ended" };

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static uint8_t bytes[512];
static int made_up_qpns;

static const char *space_name(enum rdma_port_space space)
{
	return space == RDMA_PS_TCP ? "tcp" : space == RDMA_PS_UDP ? "udp" : space == RDMA_PS_IB ? "ib" : space == RDMA_PS_IPOIB ? "ipoib" : "unknown";
}

static void begin(const char *call, const struct id *id)
{
	log_step("rdma_%s id%d %s %s%s", call, (int)(id - ids), space_name(id->id->ps), PHASES[id->phase], id->id->qp ? " with-qp" : "");
}

static bool conclude(struct id *id, int result, enum phase next)
{
	if (!log_minus_one(result))
		return false;
	id->phase = next;
	return true;
}

/* Port -1 is any. */
static struct sockaddr *address_of(struct sockaddr_in6 *into, enum host host, int port)
{
	*into = (struct sockaddr_in6){ .sin6_family = host == ANY_IPV6 ? AF_INET6 : AF_INET, .sin6_port = htons(port < 0 ? 0 : first_port + port) };
	if (host != ANY_IPV6)
		inet_pton(AF_INET, HOSTS[host], &((struct sockaddr_in *)into)->sin_addr);
	log_more("%s/%d", HOSTS[host], port);
	return (struct sockaddr *)into;
}

int create_id(enum rdma_port_space space)
{
	int index = VACANT(ids), channel = below(COUNT(cm_channels)), vacant = 0;
	for (int i = 0; i < COUNT(ids); i++)
		vacant += !ids[i].id;
	/* Requests need room too. */
	if (vacant < 4)
		return -1;
	if (vacant == COUNT(ids))
		made_up_qpns = 0;
	log_step("rdma_create_id id%d %s channel%d", index, space_name(space), channel);
	ids[index] = (struct id){};
	return log_minus_one(rdma_create_id(cm_channels[channel], &ids[index].id, &ids[index], space)) ? index : -1;
}

void bind_id(struct id *id, enum host host, int port)
{
	struct sockaddr_in6 address;
	begin("bind_addr", id);
	if (conclude(id, rdma_bind_addr(id->id, address_of(&address, host, port)), BOUND))
		log_more("%s", describe_binding(id->id));
}

void listen_on(struct id *id)
{
	begin("listen", id);
	if (conclude(id, rdma_listen(id->id, ONE_OF(0, 1, 10, -1)), LISTENING))
		log_more("%s", describe_binding(id->id));
}

void resolve_address(struct id *id)
{
	struct sockaddr_in6 from, to;
	struct sockaddr *source = NULL;
	begin("resolve_addr", id);
	if (chance(25)) {
		enum host host = ONE_OF(OWN, OWN, OWN, ANY_IPV4, ANY_IPV6, NOT_OURS);
		log_more("from");
		source = address_of(&from, host, chance(70) ? -1 : below(PORTS));
	}
	log_more("to");
	enum host host = chance(94) ? OWN : id->id->verbs ? GROUP : chance(70) ? OWN : ONE_OF(ANY_IPV4, LOOPBACK);
	struct sockaddr *destination = address_of(&to, host, chance(85) ? 0 : between(-1, PORTS - 1));
	id->is_owed_event |= conclude(id, rdma_resolve_addr(id->id, source, destination, 2000), WAITING);
}

void resolve_route(struct id *id)
{
	int milliseconds = chance(5) ? 0 : 2000;
	if (!id->id->verbs)
		return;
	begin("resolve_route", id);
	log_more("timeout=%d", milliseconds);
	id->is_owed_event |= conclude(id, rdma_resolve_route(id->id, milliseconds), WAITING);
}

void create_id_qp(struct id *id)
{
	if (!id->id->verbs)
		return;
	if (!cq) {
		cq = ibv_create_cq(context, 100, NULL, NULL, 0);
		mr = ibv_reg_mr(ibv_alloc_pd(context), bytes, sizeof bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	}
	struct ibv_qp_init_attr wanted = { .send_cq = cq, .recv_cq = cq, .cap = { 2, 2, 1, 1, 0 }, .qp_type = id->id->qp_type, .sq_sig_all = 1 };
	begin("create_qp", id);
	log_minus_one(rdma_create_qp(id->id, mr->pd, &wanted));
}

/* `most` is the room for private data. */
static struct rdma_conn_param *choose_parameters(struct rdma_conn_param *param, const struct id *id, int most)
{
	static uint8_t data[255];
	if (id->id->qp && chance(10)) {
		log_more("without parameters");
		return NULL;
	}
	*param = (struct rdma_conn_param){ .private_data = data };
	param->private_data_len = chance(6) ? most + 1 : ONE_OF(0, 1, 20, most);
	for (int i = 0; i < param->private_data_len; i++)
		data[i] = roll();
	param->responder_resources = chance(3) ? 200 : ONE_OF(0, 1, 4, 16, RDMA_MAX_RESP_RES);
	param->initiator_depth = chance(3) ? 200 : ONE_OF(0, 1, 4, 16, RDMA_MAX_INIT_DEPTH);
	param->flow_control = ONE_OF(0, 1, 2);
	param->retry_count = ONE_OF(3, 7, 9);
	param->rnr_retry_count = ONE_OF(0, 6, 7, 9);
	param->srq = ONE_OF(0, 0, 1, 2);
	param->qp_num = first_qpn + (chance(5) ? made_up_qpns : ++made_up_qpns);
	log_more("data=%d resources=%d depth=%d flow=%d retry=%d rnr_retry=%d srq=%d %s", param->private_data_len, param->responder_resources,
		 param->initiator_depth, param->flow_control, param->retry_count, param->rnr_retry_count, param->srq,
		 id->id->qp ? "" : cm_qp_name(param->qp_num));
	return param;
}

static bool is_datagram(const struct id *id)
{
	return id->id->qp_type == IBV_QPT_UD;
}

void connect_id(struct id *id)
{
	struct rdma_conn_param param;
	unsigned port = ntohs(rdma_get_dst_port(id->id)) - first_port;
	/* Nobody answers for a group, and only a timer would end the wait. */
	if (!id->id->verbs || IN_MULTICAST(ntohl(id->id->route.addr.dst_sin.sin_addr.s_addr)))
		return;
	id->came_late = port < PORTS && is_vacated[port];
	/* A request that finds a backlog full comes again by a timer. */
	read_events();
	begin("connect", id);
	if (conclude(id, rdma_connect(id->id, choose_parameters(&param, id, is_datagram(id) ? 180 : 56)), WAITING))
		id->awaits_answer = !is_datagram(id);
}

void accept_id(struct id *id)
{
	struct rdma_conn_param param;
	if (!id->id->verbs || id->awaits_answer)
		return;
	begin("accept", id);
	if (conclude(id, rdma_accept(id->id, choose_parameters(&param, id, is_datagram(id) ? 136 : 196)), is_datagram(id) ? ENDED : WAITING))
		id->awaits_answer = !is_datagram(id);
}

void reject_id(struct id *id)
{
	uint8_t data[255];
	int most = is_datagram(id) ? 136 : 148, length = ONE_OF(0, 1, 20, most, most + 1);
	if (id->awaits_answer)
		return;
	memset(data, roll(), sizeof data);
	begin("reject", id);
	log_more("data=%d", length);
	conclude(id, rdma_reject(id->id, data, length), ENDED);
}

void establish_id(struct id *id)
{
	if (id->awaits_answer)
		return;
	begin("establish", id);
	conclude(id, rdma_establish(id->id), CONNECTED);
}

void notify_id(struct id *id)
{
	enum ibv_event_type event = ONE_OF(IBV_EVENT_COMM_EST, IBV_EVENT_COMM_EST, IBV_EVENT_COMM_EST, IBV_EVENT_QP_FATAL);
	begin("notify", id);
	log_more("%s", ibv_event_type_str(event));
	log_minus_one(rdma_notify(id->id, event));
}

void disconnect_id(struct id *id)
{
	begin("disconnect", id);
	conclude(id, rdma_disconnect(id->id), id->phase == CONNECTED ? WAITING : id->phase == DISCONNECTED ? ENDED : id->phase);
}

void set_id_option(struct id *id)
{
	static const char *const NAMES[] = { "tos", "reuseaddr", "afonly", "ack_timeout", "unknown" };
	int level = chance(8) ? between(1, 2) : RDMA_OPTION_ID, option = below(COUNT(NAMES));
	int value = option == RDMA_OPTION_ID_TOS ? ONE_OF(0, 0x20, 0xfc) : option == RDMA_OPTION_ID_ACK_TIMEOUT ? ONE_OF(0, 20, 31, 32) : chance(80);
	int size = option == RDMA_OPTION_ID_REUSEADDR || option == RDMA_OPTION_ID_AFONLY ? sizeof(int) : 1;
	if (chance(10))
		size = ONE_OF(0, 2);
	begin("set_option", id);
	log_more("level=%d %s=%d size=%d", level, NAMES[option], value, size);
	log_minus_one(rdma_set_option(id->id, level, option, &value, size));
}

void migrate_id(struct id *id)
{
	int channel = below(COUNT(cm_channels));
	begin("migrate_id", id);
	log_more("channel%d", channel);
	log_minus_one(rdma_migrate_id(id->id, cm_channels[channel]));
	read_events();
}

void ask_qp_attributes(struct id *id)
{
	struct ibv_qp_attr attr = { .qp_state = chance(85) ? between(IBV_QPS_INIT, IBV_QPS_RTS) : below(8) };
	int mask;
	begin("init_qp_attr", id);
	log_more("%s", state_name(attr.qp_state));
	if (log_minus_one(rdma_init_qp_attr(id->id, &attr, &mask))) {
		log_more("mask=%#x", mask);
		log_qp_attributes(id - ids, &attr, mask);
		log_sorted();
	}
}

static void leave_group(struct id *id, int group)
{
	struct sockaddr_in6 address;
	begin("leave_multicast", id);
	if (log_minus_one(rdma_leave_multicast(id->id, address_of(&address, GROUP + group, -1))))
		id->joins[group]--;
}

void change_group(struct id *id)
{
	struct sockaddr_in6 address;
	int group = below(CM_GROUPS);
	if (chance(id->joins[group] ? 60 : 10))
		return leave_group(id, group);
	begin("join_multicast", id);
	if (!log_minus_one(rdma_join_multicast(id->id, address_of(&address, GROUP + group, -1), NULL)))
		return;
	id->joins[group]++;
	id->is_owed_event = true;
	read_events();
}

static struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr made;
	if (ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_DEST_QPN, &made))
		die("a queue pair cannot be queried");
	return attr;
}

/* Shows that the two queue pairs of a connection were given attributes that fit. */
void exchange_message(struct id *id)
{
	struct ibv_qp *qp = id->id->qp, *peer = NULL;
	if (!qp || is_datagram(id))
		return;
	struct ibv_qp_attr attr = query(qp);
	for (int i = 0; i < COUNT(ids); i++)
		if (ids[i].id && ids[i].id->qp && ids[i].id->qp->qp_num == attr.dest_qp_num)
			peer = ids[i].id->qp;
	if (!peer || attr.qp_state != IBV_QPS_RTS || query(peer).qp_state != IBV_QPS_RTS)
		return;
	/* An id that connected before it had its queue pair gets no acknowledgement, and would wait out every retry. */
	if (query(peer).dest_qp_num != qp->qp_num)
		return;
	int half = sizeof bytes / 2;
	struct ibv_sge from = { (uintptr_t)bytes, between(1, half), mr->lkey }, to = { (uintptr_t)bytes + half, half, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &to, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = { .wr_id = 1, .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad_send;
	memset(bytes, roll(), half);
	begin("send", id);
	if (!log_errno(ibv_post_recv(peer, &receive, &bad_receive) ?: ibv_post_send(qp, &send, &bad_send)))
		return;
	for (int left = 2; left > 0; left--) {
		struct ibv_wc wc;
		for (barrier(); ibv_poll_cq(cq, 1, &wc) == 0;)
			pause_for_timer();
		log_later(wc.wr_id, "wc %s: %s length=%u", wc.wr_id ? "send" : "recv", status_name(wc.status), wc.byte_len);
	}
	log_sorted();
	log_fact("memory %08x", checksum(bytes + half, from.length));
}

void destroy_id(struct id *id)
{
	for (int group = 0; group < CM_GROUPS; group++)
		while (id->joins[group] > 0)
			leave_group(id, group);
	unsigned port = ntohs(rdma_get_src_port(id->id)) - first_port;
	if (id->phase == LISTENING && port < PORTS)
		is_vacated[port] = true;
	begin("destroy_id", id);
	if (id->id->qp)
		rdma_destroy_qp(id->id);
	log_minus_one(rdma_destroy_id(id->id));
	id->id = NULL;
}
