// A user's test, as a program and as a function: it ends with 0 if a message arrives on the first device.
#include "loop.h"

int transfer_once(void) {
  struct loop l = open_loop(open_context());
  MUST(post_receive(&l) == 0 && post_send(&l, l.mr) == 0);
  int status = next_status(&l);
  if (status == IBV_WC_SUCCESS) status = next_status(&l);
  close_loop(&l);
  return status;
}

int main(void) { return transfer_once(); }
