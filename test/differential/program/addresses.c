/* Paths, address handles, multicast groups, and the port's tables. */
#include "verbs.h"
#include <arpa/inet.h>

static union ibv_gid parse_gid(const char *address)
{
	union ibv_gid gid;
	inet_pton(AF_INET6, address, &gid);
	return gid;
}

union ibv_gid group_gid(int group)
{
	return parse_gid(group == 0 ? "::ffff:239.1.2.3" : "ff0e::1234");
}

/* A path to this device, with one odd field if asked. Returns its description. */
const char *choose_path(struct ibv_ah_attr *path, bool is_odd)
{
	*path = (struct ibv_ah_attr){ .is_global = 1, .port_num = 1, .grh = { .dgid = own_gid, .sgid_index = GID_INDEX } };
	path->grh.hop_limit = ONE_OF(1, 64, 255);
	path->grh.traffic_class = ONE_OF(0, 0, 0x20, 0xfc);
	path->grh.flow_label = ONE_OF(0, 0, 0x12345);
	if (!is_odd)
		return text("hops=%d,class=%#x,flow=%#x", path->grh.hop_limit, path->grh.traffic_class, path->grh.flow_label);
	switch (below(9)) {
	case 0:
		path->is_global = 0;
		return "not-global";
	case 1:
		return text("port=%d", path->port_num = ONE_OF(0, 2));
	case 2:
		return text("sgid_index=%d", path->grh.sgid_index = 7);
	case 3:
		path->grh.dgid = parse_gid("::");
		return "to-zero";
	case 4:
		path->grh.dgid = parse_gid("2001:db8:1::1");
		return "to-ipv6";
	case 5:
		path->grh.dgid = group_gid(0);
		return "to-group";
	case 6:
		return text("sl=%d", path->sl = ONE_OF(15, 16, 255));
	case 7:
		return text("flow=%#x", path->grh.flow_label = 0x100000);
	default:
		path->dlid = 5;
		path->static_rate = ONE_OF(3, 99);
		path->src_path_bits = 1;
		path->grh.hop_limit = 0;
		return "with-lid-and-rate";
	}
}

void create_ah(void)
{
	int index = VACANT(ahs), pd = USUAL(pds);
	if (index < 0 || pd < 0)
		return;
	struct ibv_ah_attr path;
	bool is_odd = index > 0 && chance(50);
	log_step("create_ah ah%d pd%d %s", index, pd, choose_path(&path, is_odd));
	if (log_pointer(ahs[index] = ibv_create_ah(pds[pd], &path)) && is_odd) {
		ibv_destroy_ah(ahs[index]);
		ahs[index] = NULL;
	}
}

void change_membership(void)
{
	int index = ANY_LIVE(qps), group = below(GROUPS);
	if (index < 0)
		return;
	struct ibv_qp *qp = qps[index].qp;
	union ibv_gid gid = chance(10) ? own_gid : group_gid(group);
	bool attaches = chance(55);
	/* Linux cannot destroy a queue pair that has joined one group under two LIDs. */
	int lid = GROUP_LID(group) + (!attaches && chance(20));
	log_step("%s_mcast qp%d %s %s lid=%#x", attaches ? "attach" : "detach", index, type_name(qp->qp_type), gid_name(&gid), lid);
	log_errno((attaches ? ibv_attach_mcast : ibv_detach_mcast)(qp, &gid, lid));
}

void query_port(void)
{
	int port = ONE_OF(1, 1, 1, 0, 2), index = ONE_OF(GID_INDEX, GID_INDEX, 100000);
	struct ibv_port_attr attr;
	struct ibv_gid_entry entry;
	__be16 pkey;
	switch (below(4)) {
	case 0:
		log_step("query_port %d", port);
		if (log_errno(ibv_query_port(context, port, &attr)))
			log_more("state=%d physical=%d mtu=%d/%d link_layer=%d lid=%d flags=%#x pkeys=%d", attr.state, attr.phys_state,
				 attr.active_mtu, attr.max_mtu, attr.link_layer, attr.lid, attr.flags, attr.pkey_tbl_len);
		break;
	case 1:
		log_step("query_gid port=%d index=%d", port, index);
		log_fact("= %s", ibv_query_gid(context, port, index, &entry.gid) ? "refused" : gid_name(&entry.gid));
		break;
	case 2:
		log_step("query_gid_ex port=%d index=%d", port, index);
		if (log_errno(ibv_query_gid_ex(context, port, index, &entry, 0)))
			log_more("%s type=%d %s", gid_name(&entry.gid), entry.gid_type, entry.ndev_ifindex ? "on an interface" : "");
		break;
	default:
		index = below(2);
		log_step("query_pkey port=%d index=%d", port, index);
		if (log_minus_one(ibv_query_pkey(context, port, index, &pkey)))
			log_more("%#x", ntohs(pkey));
	}
}
