// A stream of checked messages that moves to the next NIC when one fails. failover.sh stages that.
//
//   cc -o failover failover.c -lrdmacm -libverbs -pthread
//   failover receive
//   failover send ADDRESS...    one for each way to the receiver; it sends until it gets SIGTERM
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { BYTES = 32768, RECEIVES = 16, MOST_MESSAGES = 1 << 24 };

struct message {
  uint32_t number, is_last;
  uint8_t data[BYTES];
};

static uint8_t byte_of(uint32_t number, uint32_t at) { return (number * 2654435761u + at * 40503u) >> 13; }

static struct rdma_cm_id *endpoint(const char *address, int flags) {
  struct rdma_addrinfo *found, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  struct ibv_qp_init_attr init = {.cap = {1, RECEIVES, 1, 1, 0}, .sq_sig_all = 1};
  struct rdma_cm_id *id = NULL;
  CHECK(rdma_getaddrinfo(address, "7471", &hints, &found) == 0);
  if (rdma_create_ep(&id, found, NULL, &init)) id = NULL;
  rdma_freeaddrinfo(found);
  return id;
}

static const char *device_of(struct rdma_cm_id *id) { return ibv_get_device_name(id->verbs->device); }

// A message whose acknowledgement was lost comes again by the next way, so each is counted once.
static void take(const struct message *message) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static bool seen[MOST_MESSAGES];
  static uint32_t count, total;
  CHECK(message->number < MOST_MESSAGES);
  for (uint32_t at = 0; at < BYTES; at++) CHECK(message->data[at] == byte_of(message->number, at));
  pthread_mutex_lock(&lock);
  count += !seen[message->number];
  seen[message->number] = true;
  if (message->is_last) total = message->number + 1;
  if (count == total) {
    printf("received %u messages, and every byte is right\n", count);
    exit(0);
  }
  pthread_mutex_unlock(&lock);
}

static void *serve(void *connection) {
  struct rdma_cm_id *id = connection;
  struct message *slots = calloc(RECEIVES, sizeof *slots);
  struct ibv_mr *mr = rdma_reg_msgs(id, slots, RECEIVES * sizeof *slots);
  struct ibv_wc wc;
  CHECK(mr);
  for (int i = 0; i < RECEIVES; i++) CHECK(rdma_post_recv(id, slots + i, slots + i, sizeof *slots, mr) == 0);
  if (rdma_accept(id, NULL) == 0) {
    // By default a sender that finds no receive waits for 655 ms.
    ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.min_rnr_timer = 12}, IBV_QP_MIN_RNR_TIMER);
    while (rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS) {
      struct message *message = (struct message *)(uintptr_t)wc.wr_id;
      CHECK(wc.byte_len == sizeof *message);
      take(message);
      if (rdma_post_recv(id, message, message, sizeof *message, mr)) break;
    }
  }
  rdma_dereg_mr(mr);
  rdma_destroy_ep(id);
  free(slots);
  return NULL;
}

static int receive(void) {
  struct rdma_cm_id *id, *listener = endpoint("0.0.0.0", RAI_PASSIVE);
  CHECK(listener && rdma_listen(listener, 4) == 0);
  puts("listening");
  for (pthread_t thread;;) CHECK(rdma_get_request(listener, &id) == 0 && pthread_create(&thread, NULL, serve, id) == 0);
}

static volatile sig_atomic_t is_stopping;
static void stop(int signal) { is_stopping = signal; }

// Goes on from the first message that has not been acknowledged. True once the last one has.
static bool send_by(struct rdma_cm_id *id, struct message *message) {
  struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof *message);
  struct ibv_wc wc = {.status = IBV_WC_GENERAL_ERR};
  bool is_done = false;
  if (!mr) return false;
  const bool is_connected = rdma_connect(id, NULL) == 0;
  for (const uint32_t first = message->number; is_connected && !is_done; message->number++) {
    message->is_last |= is_stopping || message->number == MOST_MESSAGES - 1;
    for (uint32_t at = 0; at < BYTES; at++) message->data[at] = byte_of(message->number, at);
    if (rdma_post_send(id, NULL, message, sizeof *message, mr, 0) || rdma_get_send_comp(id, &wc) != 1 || wc.status) break;
    if (message->number == first) printf("%s carries the stream from message %u on\n", device_of(id), first);
    is_done = message->is_last;
  }
  if (!is_done) printf("%s has failed: %s\n", device_of(id), is_connected ? ibv_wc_status_str(wc.status) : "no connection");
  rdma_dereg_mr(mr);
  return is_done;
}

static int send_to(char **addresses) {
  static struct message message;
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop, .sa_flags = SA_RESTART}, NULL);
  for (bool is_done = false; !is_done; addresses++) {
    if (!*addresses) return puts("no way is left"), 1;
    struct rdma_cm_id *id = endpoint(*addresses, 0);
    if (!id) continue;
    // 8 tries of 67 ms each
    CHECK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){14}, 1) == 0);
    is_done = send_by(id, &message);
    rdma_destroy_ep(id);
  }
  printf("sent %u messages\n", message.number);
  return 0;
}

int main(int count, char **words) {
  setlinebuf(stdout);
  if (count == 2 && strcmp(words[1], "receive") == 0) return receive();
  if (count > 2 && strcmp(words[1], "send") == 0) return send_to(words + 2);
  return fputs("usage: failover receive | failover send ADDRESS...\n", stderr), 2;
}
