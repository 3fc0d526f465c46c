/* A seed that calls librdmacm: ids mostly go their proper way, and any call may come between. */
#include "cm.h"

#define MOVES 45

struct id ids[8];
struct rdma_event_channel *cm_channels[2];
int first_port;
uint32_t first_qpn;
bool is_vacated[PORTS];

static enum rdma_port_space usual_space;

static void create_any(void)
{
	create_id(chance(85) ? (int)usual_space : ONE_OF(RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB, 0x999));
}

static void bind_anywhere(struct id *id)
{
	enum host host = ONE_OF(OWN, OWN, OWN, ANY_IPV4, ANY_IPV4, ANY_IPV6, LOOPBACK, NOT_OURS);
	bind_id(id, host, between(-1, PORTS - 1));
}

static void connect_with_or_without_qp(struct id *id, void (*call)(struct id *))
{
	if (!id->id->qp && chance(65))
		create_id_qp(id);
	call(id);
}

static void advance(void)
{
	int index = ANY_LIVE(ids);
	for (int tries = 0; index >= 0 && tries < 3 && (ids[index].phase == LISTENING || ids[index].phase == WAITING); tries++)
		index = ANY_LIVE(ids);
	struct id *id = &ids[index];
	switch (index < 0 ? LISTENING : id->phase) {
	case FRESH:
		return chance(80) ? resolve_address(id) : bind_anywhere(id);
	case BOUND:
		return chance(50) ? resolve_address(id) : listen_on(id);
	case ADDRESSED:
		return resolve_route(id);
	case ROUTED:
		return connect_with_or_without_qp(id, connect_id);
	case ASKED:
		return chance(85) ? connect_with_or_without_qp(id, accept_id) : reject_id(id);
	case ANSWERED:
		return establish_id(id);
	case CONNECTED:
		return chance(50) ? exchange_message(id) : disconnect_id(id);
	case DISCONNECTED:
		return chance(70) ? disconnect_id(id) : destroy_id(id);
	case ENDED:
		return destroy_id(id);
	default:
		return create_any();
	}
}

static void call_anything(void)
{
	static void (*const CALLS[])(struct id *) = {
		bind_anywhere, listen_on,  resolve_address, resolve_route, create_id_qp,  connect_id, accept_id,	 reject_id,
		establish_id,  notify_id,  disconnect_id,   set_id_option, set_id_option, migrate_id, ask_qp_attributes, change_group,
		change_group,  destroy_id,
	};
	int index = ANY_LIVE(ids);
	if (index >= 0)
		CALLS[below(COUNT(CALLS))](&ids[index]);
}

void run_cm_seed(unsigned seed)
{
	const struct move moves[] = { { create_any, 4 }, { advance, 60 }, { call_anything, ONE_OF(10, 30, 60) } };
	first_port = 10000 + seed % 5000 * PORTS;
	first_qpn = 0xf00000 + seed % 8000 * 128;
	memset(is_vacated, false, sizeof is_vacated);
	usual_space = ONE_OF(RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_UDP);
	for (int i = 0; i < COUNT(cm_channels); i++) {
		if (!(cm_channels[i] = rdma_create_event_channel()))
			die("no event channel");
		set_nonblocking(cm_channels[i]->fd);
	}
	struct id *listener = &ids[create_id(usual_space)];
	bind_id(listener, ONE_OF(OWN, OWN, ANY_IPV4, ANY_IPV6), 0);
	listen_on(listener);
	for (int i = 0; i < MOVES; i++) {
		make_move(moves, COUNT(moves));
		if (chance(85))
			read_events();
		else
			barrier();
	}
	for (int index; (index = ANY_LIVE(ids)) >= 0; read_events())
		destroy_id(&ids[index]);
	for (int i = 0; i < COUNT(cm_channels); i++)
		rdma_destroy_event_channel(cm_channels[i]);
}
