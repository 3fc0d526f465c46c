/* How the program knows that nothing more will come, however slow the machine is. */
#include "program.h"
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

static int load_fd = -1;
static struct ibv_qp *probe;

void set_nonblocking(int fd)
{
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

/* An RC queue pair that is connected to itself. */
static void open_probe(void)
{
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, ibv_create_comp_channel(context), 0);
	struct ibv_qp_init_attr wanted = { .send_cq = cq, .recv_cq = cq, .cap = { 3, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	probe = ibv_create_qp(ibv_alloc_pd(context), &wanted);
	if (!probe)
		die("no queue pair for the barrier");
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_256,
		.dest_qp_num = probe->qp_num,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .dgid = own_gid, .sgid_index = GID_INDEX } },
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(probe, &attr, IBV_QP_STATE | masks[attr.qp_state]))
			die("the barrier's queue pair does not connect");
	ibv_req_notify_cq(cq, 0);
}

void open_barrier(bool is_alone)
{
	if (!is_alone)
		open_probe();
	else if ((load_fd = open("/proc/loadavg", O_RDONLY)) < 0)
		die("no /proc/loadavg");
}

/*
 * verbwire has one thread, and serves queue pairs in turn. So all that was under way has come as far as this write,
 * and the command after it is answered only once the engine has finished that round.
 */
static void make_round_trip(void)
{
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED }, *bad;
	struct ibv_cq *cq = probe->send_cq;
	struct ibv_wc wc;
	void *unused;
	if (ibv_post_send(probe, &write, &bad) || ibv_get_cq_event(cq->channel, &cq, &unused) || ibv_poll_cq(cq, 1, &wc) != 1 ||
	    wc.status != IBV_WC_SUCCESS || ibv_req_notify_cq(cq, 0))
		die("the barrier's write failed");
	ibv_ack_cq_events(cq, 1);
}

/* In a guest with one processor, the kernel has work left exactly if one of its threads can run. */
static bool others_can_run(void)
{
	char load[100] = "";
	if (pread(load_fd, load, sizeof load - 1, 0) < 0)
		die("/proc/loadavg cannot be read");
	return strstr(load, " 1/") == NULL;
}

void barrier(void)
{
	if (probe)
		make_round_trip();
	else
		while (others_can_run())
			sched_yield();
}

void pause_for_timer(void)
{
	usleep(1000);
}
