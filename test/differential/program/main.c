/*
 * usage: program [--alone] FIRST COUNT
 * Makes the calls of each seed on the first device, and logs all that they lead to on standard output.
 * --alone says that the device is the kernel's, on a machine with one processor that runs nothing else.
 */
#include "program.h"
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <unistd.h>

#define SECONDS_PER_SEED 60
/* There Linux 6.1 never fails a send that finds no receive, with rnr_retry 1 and no time-out. */
#define STALLING_SEED 7442

struct ibv_context *context;
struct ibv_device_attr limits;
union ibv_gid own_gid;

static unsigned seed;

static void on_signal(int number)
{
	die("seed %u %s", seed, number == SIGALRM ? "waited in vain" : "crashed");
}

int main(int count, char **words)
{
	bool is_alone = count > 1 && strcmp(words[1], "--alone") == 0;
	if (count != 3 + is_alone)
		die("usage: program [--alone] FIRST COUNT");
	unsigned first = atol(words[count - 2]), seeds = atol(words[count - 1]);

	struct ibv_context **devices = rdma_get_devices(NULL);
	if (!devices || !(context = devices[0]))
		die("no device");
	if (ibv_query_device(context, &limits) || ibv_query_gid(context, 1, GID_INDEX, &own_gid))
		die("the device does not answer");
	set_nonblocking(context->async_fd);
	open_barrier(is_alone);
	signal(SIGALRM, on_signal);
	signal(SIGSEGV, on_signal);

	for (seed = first; seed - first < seeds; seed++) {
		if (seed == STALLING_SEED)
			continue;
		alarm(SECONDS_PER_SEED);
		seed_dice(seed);
		log_step("seed %u", seed);
		if (seed % 3 == 0)
			run_cm_seed(seed);
		else
			run_verbs_seed();
		log_flush();
	}
	return 0;
}
