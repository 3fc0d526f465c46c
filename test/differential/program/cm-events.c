/* Reading the events of librdmacm. */
#include "cm.h"
#include <arpa/inet.h>

static const char *address_name(const struct sockaddr *address)
{
	const struct sockaddr_in6 *ipv6 = (const void *)address;
	const struct sockaddr_in *ipv4 = (const void *)address;
	char host[INET6_ADDRSTRLEN];
	int port = ntohs(ipv4->sin_port), family = address->sa_family;
	if (!inet_ntop(family, family == AF_INET ? (const void *)&ipv4->sin_addr : &ipv6->sin6_addr, host, sizeof host))
		return "none";
	return port >= first_port && port < first_port + PORTS ? text("%s/%d", host, port - first_port) : text("%s/%s", host, port ? "chosen" : "none");
}

const char *describe_binding(struct rdma_cm_id *id)
{
	return text("local=%s device=%s port=%d", address_name(rdma_get_local_addr(id)), id->verbs ? "yes" : "no", id->port_num);
}

const char *cm_qp_name(uint32_t qpn)
{
	for (int i = 0; i < COUNT(ids); i++)
		if (ids[i].id && ids[i].id->qp && ids[i].id->qp->qp_num == qpn)
			return text("qp-of-id%d", i);
	return qpn == 0 || qpn == 0xffffff ? text("qpn=%#x", qpn) : qpn - first_qpn < 128 ? text("made-up%u", qpn - first_qpn) : "gone";
}

static const char *describe_path(const struct ibv_ah_attr *path)
{
	return text("to=%s global=%d port=%d sgid_index=%d hops=%d class=%#x", gid_name(&path->grh.dgid), path->is_global, path->port_num,
		    path->grh.sgid_index, path->grh.hop_limit, path->grh.traffic_class);
}

/* PSNs and flow labels are random. */
void log_qp_attributes(int index, const struct ibv_qp_attr *attr, int mask)
{
#define FIELD(bit, field) \
	if (mask & IBV_QP_##bit) \
		log_later(index, "attribute id%d: " #field "=%u", index, attr->field)
	FIELD(ACCESS_FLAGS, qp_access_flags);
	FIELD(PKEY_INDEX, pkey_index);
	FIELD(PORT, port_num);
	FIELD(QKEY, qkey);
	FIELD(PATH_MTU, path_mtu);
	FIELD(TIMEOUT, timeout);
	FIELD(RETRY_CNT, retry_cnt);
	FIELD(RNR_RETRY, rnr_retry);
	FIELD(MAX_QP_RD_ATOMIC, max_rd_atomic);
	FIELD(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	FIELD(MIN_RNR_TIMER, min_rnr_timer);
	if (mask & IBV_QP_DEST_QPN)
		log_later(index, "attribute id%d: dest=%s", index, cm_qp_name(attr->dest_qp_num));
	if (mask & IBV_QP_AV)
		log_later(index, "attribute id%d: %s", index, describe_path(&attr->ah_attr));
}

static const char *describe_route(const struct rdma_route *route)
{
	const struct ibv_sa_path_rec *path = route->path_rec;
	if (route->num_paths == 0)
		return "no path";
	return text("paths=%d from=%s to=%s pkey=%#x mtu=%d hops=%d class=%#x sl=%d life=%d reversible=%d", route->num_paths,
		    gid_name(&path->sgid), gid_name(&path->dgid), ntohs(path->pkey), path->mtu, path->hop_limit, path->traffic_class, path->sl,
		    path->packet_life_time, path->reversible);
}

static const char *describe_parameters(const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *conn = &event->param.conn;
	const struct rdma_ud_param *ud = &event->param.ud;
	const char *data = text("data=%d/%08x", conn->private_data_len, checksum(conn->private_data, conn->private_data_len));
	if (event->id->qp_type == IBV_QPT_UD)
		return text("%s %s qkey=%#x %s", data, cm_qp_name(ud->qp_num), ud->qkey, describe_path(&ud->ah_attr));
	return text("%s %s resources=%d depth=%d flow=%d retry=%d rnr_retry=%d srq=%d", data, cm_qp_name(conn->qp_num),
		    conn->responder_resources, conn->initiator_depth, conn->flow_control, conn->retry_count, conn->rnr_retry_count, conn->srq);
}

static enum phase phase_after(enum rdma_cm_event_type type, const struct id *id)
{
	switch (type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return ADDRESSED;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return ROUTED;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return ASKED;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		return ANSWERED;
	case RDMA_CM_EVENT_ESTABLISHED:
		return CONNECTED;
	case RDMA_CM_EVENT_DISCONNECTED:
		return DISCONNECTED;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
	case RDMA_CM_EVENT_MULTICAST_ERROR:
		return id->phase;
	default:
		return ENDED;
	}
}

static void take_event(struct rdma_cm_event *event, int channel)
{
	enum rdma_cm_event_type type = event->event;
	struct id *id = event->id->context;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		int vacant = VACANT(ids);
		*(id = event->id->context = &ids[vacant]) = (struct id){ .id = event->id };
	}
	int index = id - ids;
	const char *listener = event->listen_id ? text(" of id%d", (int)((struct id *)event->listen_id->context - ids)) : "";
	log_later(index, "event id%d on channel%d: %s%s status=%d%s", index, channel, rdma_event_str(type) + strlen("RDMA_CM_EVENT_"), listener,
		  event->status, id->came_late ? " after a listener has left" : "");
	log_later(index, "with id%d: %s", index, describe_parameters(event));
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED || type == RDMA_CM_EVENT_CONNECT_REQUEST)
		log_later(index, "addresses id%d: %s peer=%s", index, describe_binding(event->id), address_name(rdma_get_peer_addr(event->id)));
	if (type == RDMA_CM_EVENT_ROUTE_RESOLVED || type == RDMA_CM_EVENT_CONNECT_REQUEST)
		log_later(index, "route id%d: %s", index, describe_route(&event->id->route));
	id->phase = phase_after(type, id);
	id->is_owed_event = id->awaits_answer = false;
}

static bool has_room(void)
{
	for (int i = 0; i < COUNT(ids); i++)
		if (!ids[i].id)
			return true;
	return false;
}

/* False if no channel has one. Reading an event can send a message, whose effects come before the next is read. */
static bool read_event(void)
{
	barrier();
	for (int i = 0; i < COUNT(cm_channels); i++) {
		struct rdma_cm_event *event;
		if (!is_readable(cm_channels[i]->fd))
			continue;
		if (rdma_get_cm_event(cm_channels[i], &event))
			return true;
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST && !has_room()) {
			struct rdma_cm_id *surplus = event->id;
			rdma_ack_cm_event(event);
			rdma_destroy_id(surplus);
			return true;
		}
		/* That one comes by a timer. */
		if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
			take_event(event, i);
		rdma_ack_cm_event(event);
		return true;
	}
	return false;
}

static void log_qp_state(struct id *id)
{
	int index = id - ids, reliable = ~(IBV_QP_QKEY | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr made;
	if (ibv_query_qp(id->id->qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &made))
		die("a queue pair cannot be queried");
	if (attr.qp_state == id->qp_state)
		return;
	log_later(index, "state qp-of-id%d: %s", index, state_name(attr.qp_state));
	if (attr.qp_state == IBV_QPS_RTS)
		log_qp_attributes(index, &attr, id->id->qp_type == IBV_QPT_UD ? ~reliable : reliable);
	id->qp_state = attr.qp_state;
}

void read_events(void)
{
	while (read_event())
		;
	for (struct id *id = ids; id < ids + COUNT(ids); id++)
		while (id->id && id->is_owed_event)
			if (!read_event())
				pause_for_timer();
	for (struct id *id = ids; id < ids + COUNT(ids); id++)
		if (id->id && id->id->qp)
			log_qp_state(id);
	log_sorted();
}
