// Moves data, and then ends in some way.
#include <signal.h>

#include "loop.h"

static struct loop after_transfer(void) {
  struct loop l = open_loop(open_context());
  transfer(&l);
  return l;
}

static void tidy(char **arguments __attribute__((unused))) {
  struct loop l = after_transfer();
  close_loop(&l);
}

static void killed(char **arguments __attribute__((unused))) {
  after_transfer();
  raise(SIGKILL);
}

static void silent(char **arguments __attribute__((unused))) { open_loop(open_context()); }

MAIN(SCENARIO(tidy), SCENARIO(killed), SCENARIO(silent))
