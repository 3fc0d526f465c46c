// The events that librdmacm writes for itself in rdma-core 65. The argument is the NIC's address.
#include "cm.h"

int main(int count, char **words) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  struct rdma_cm_event *event;
  MUST(count == 2 && rdma_write_cm_event(id, RDMA_CM_EVENT_USER, -5, 0x0102030405060708) == 0);
  MUST(has_event(id, 0) && rdma_get_cm_event(id->channel, &event) == 0);
  MUST(event->event == RDMA_CM_EVENT_USER && event->id == id && event->status == -5 && event->param.arg == 0x0102030405060708);
  rdma_ack_cm_event(event);

  struct rdma_addrinfo *info;
  MUST(rdma_resolve_addrinfo(id, words[1], "7000", NULL) == 0);
  MUST(rdma_query_addrinfo(expect(id, RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0, NULL), &info) == 0);
  MUST(memcmp(info->ai_dst_addr, at(words[1], PORT), sizeof(struct sockaddr_in)) == 0 && rdma_destroy_id(id) == 0);
}
