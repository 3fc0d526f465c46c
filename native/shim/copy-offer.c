// Copies between this process and another for the daemon, which could do that only by way of its own memory.
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

void take_copy_offer(struct copy_offer *offer) {
  uint32_t open = OFFER_OPEN;
  if (atomic_load_explicit(&offer->state, memory_order_relaxed) != open) return;
  if (!atomic_compare_exchange_strong(&offer->state, &open, OFFER_TAKEN)) return;
  int saved = errno;
  // The kernel reads the lists from the page, so the daemon can still empty them if this thread is stopped here.
  offer->copied = syscall(offer->is_write ? SYS_process_vm_writev : SYS_process_vm_readv, offer->peer, offer->local,
                          offer->local_count, offer->remote, offer->remote_count, 0);
  errno = saved;
  offer->state = OFFER_DONE;
}
