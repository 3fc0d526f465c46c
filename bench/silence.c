// Writes an mlx5 entry by hand after each silence, and prints the milliseconds until the NIC's timestamp and until the
// completion is seen. Then it idles.
#include <time.h>

#include "../test/programs/mlx5-by-hand.h"

enum { POSTS = 100, SILENCE_US = 100000 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(void) {
  struct loop l = open_loop(open_context());
  struct sender sender = sender_of(l.qps[0]);
  struct reader reader = reader_of(l.cq);
  for (int round = -1; round < POSTS; round++) {
    // A varying length, so that posts meet every phase of the NIC's polling.
    usleep(SILENCE_US + rand() % (SILENCE_US / 2));
    double start = now();
    post(&sender, &(struct entry){0}, MLX5_OPCODE_NOP);
    struct mlx5_cqe64 cqe = next_cqe(&reader);
    MUST(syndrome_of(cqe) == 0);
    if (round >= 0) printf("%.3f,%.3f ", be64toh(cqe.timestamp) / 1e6 - start, now() - start);
  }
  say("");
  getchar();
}
