/* The ids of a seed that calls librdmacm. */
#pragma once
#include "program.h"
#include <rdma/rdma_cma.h>

#define PORTS 3
#define CM_GROUPS 2

/* What a program would do next with an id. A guess is enough: calls in the wrong state are wanted too. */
enum phase { FRESH, BOUND, LISTENING, ADDRESSED, ROUTED, WAITING, ASKED, ANSWERED, CONNECTED, DISCONNECTED, ENDED };

struct id {
	struct rdma_cm_id *id;
	enum phase phase;
	/* A call has promised an event that has not been read. */
	bool is_owed_event;
	/* Its REQ or REP may be unanswered. If Linux then rejects, it keeps sending that, and destroying the id waits a minute. */
	bool awaits_answer;
	/* Its request went to a port that a listener has left. */
	bool came_late;
	int joins[CM_GROUPS];
	enum ibv_qp_state qp_state;
};

extern struct id ids[8];
extern struct rdma_event_channel *cm_channels[2];
/* Each seed has its own ports and made-up QPNs, so that what an earlier one left in time-wait does not matter. */
extern int first_port;
extern uint32_t first_qpn;
extern bool is_vacated[PORTS];

/* cm-calls.c */
enum host { OWN, ANY_IPV4, ANY_IPV6, LOOPBACK, NOT_OURS, GROUP };
int create_id(enum rdma_port_space space);
void bind_id(struct id *id, enum host host, int port);
void listen_on(struct id *id);
void resolve_address(struct id *id);
void resolve_route(struct id *id);
void create_id_qp(struct id *id);
void connect_id(struct id *id);
void accept_id(struct id *id);
void reject_id(struct id *id);
void establish_id(struct id *id);
void notify_id(struct id *id);
void disconnect_id(struct id *id);
void set_id_option(struct id *id);
void migrate_id(struct id *id);
void ask_qp_attributes(struct id *id);
void change_group(struct id *id);
void exchange_message(struct id *id);
void destroy_id(struct id *id);

/* cm-events.c */
const char *describe_binding(struct rdma_cm_id *id);
const char *cm_qp_name(uint32_t qpn);
void log_qp_attributes(int index, const struct ibv_qp_attr *attr, int mask);
void read_events(void);
