// Makes a call once it has read a line, by when its test has stopped the daemon. Its handler of SIGUSR1 makes one too.
#include <signal.h>

#include "loop.h"

static struct ibv_context *context;

static void query(void) { MUST(ibv_query_device(context, &(struct ibv_device_attr){0}) == 0); }

static void on_signal(int number) {
  query();
  say(strsignal(number));
}

int main(void) {
  context = open_context();
  MUST(signal(SIGUSR1, on_signal) != SIG_ERR);
  printf("process %d is ", getpid());
  say("ready");
  getchar();
  query();
}
