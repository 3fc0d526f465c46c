/** The structures of `rdma_user_cm.h`, under their fields' own names. */
import { bytes, i32, pointer, Struct, u8, u16, u32, u64 } from '../../os/struct.js';
import { ADDRESS } from '../uverbs/abi.js';

const response = pointer;
/** A `sockaddr_in6`, which also holds a `sockaddr_in`. */
const address = bytes(28, 4);
/** A `sockaddr_storage`. */
const anyAddress = bytes(128, 8);
const privateData = bytes(256);

export const HEADER = new Struct('rdma_ucm_cmd_hdr', { cmd: u32, in: u16, out: u16 });

export const CREATE_ID = new Struct('rdma_ucm_create_id', { uid: u64, response, ps: u16, qp_type: u8 });
export const ID = new Struct('rdma_ucm_create_id_resp', { id: u32 });
export const RESPONSE_AND_ID = new Struct('rdma_ucm_destroy_id', { response, id: u32 });
export const EVENTS_REPORTED = new Struct('rdma_ucm_destroy_id_resp', { events_reported: u32 });
export const BIND = new Struct('rdma_ucm_bind_ip', { response, addr: address, id: u32 });
export const RESOLVE_ADDRESS = new Struct('rdma_ucm_resolve_ip', { src_addr: address, dst_addr: address, id: u32, timeout_ms: u32 });
export const RESOLVE_ROUTE = new Struct('rdma_ucm_resolve_route', { id: u32, timeout_ms: u32 });
export const LISTEN = new Struct('rdma_ucm_listen', { id: u32, backlog: i32 });
export const QP_ATTRIBUTES_FOR = new Struct('rdma_ucm_init_qp_attr', { response, id: u32, qp_state: u32 });
export const NOTIFY = new Struct('rdma_ucm_notify', { id: u32, event: u32 });
export const JOIN = new Struct('rdma_ucm_join_ip_mcast', { response, uid: u64, addr: address, id: u32 });
export const GET_EVENT = new Struct('rdma_ucm_get_event', { response });
export const SET_OPTION = new Struct('rdma_ucm_set_option', { optval: pointer, id: u32, level: u32, optname: u32, optlen: u32 });
export const MIGRATE = new Struct('rdma_ucm_migrate_id', { response, id: u32, fd: i32 });

/** The newer forms, whose addresses may be of any family. */
export const BIND_ANY = new Struct('rdma_ucm_bind', { id: u32, addr_size: u16, reserved: u16, addr: anyAddress });
export const RESOLVE_ANY = new Struct('rdma_ucm_resolve_addr', {
  id: u32, timeout_ms: u32, src_size: u16, dst_size: u16, reserved: u32, src_addr: anyAddress, dst_addr: anyAddress,
});
export const JOIN_ANY = new Struct('rdma_ucm_join_mcast', { response, uid: u64, id: u32, addr_size: u16, join_flags: u16, addr: anyAddress });
export const QUERY = new Struct('rdma_ucm_query', { response, id: u32, option: u32 });
export const ADDRESSES = new Struct('rdma_ucm_query_addr_resp', {
  node_guid: bytes(8, 8), port_num: u8, reserved: u8, pkey: u16, src_size: u16, dst_size: u16, src_addr: anyAddress,
  dst_addr: anyAddress, ibdev_index: u32, reserved1: u32,
});
export const PATHS = new Struct('rdma_ucm_query_path_resp', { num_paths: u32, reserved: u32 });
export const PATH_DATA = new Struct('ib_path_rec_data', { flags: u32, reserved: u32, path_rec: bytes(64, 4) });

export const PATH_RECORD = new Struct('ib_user_path_rec', {
  dgid: bytes(16), sgid: bytes(16), dlid: u16, slid: u16, raw_traffic: u32, flow_label: bytes(4, 4), reversible: u32, mtu: u32,
  pkey: u16, hop_limit: u8, traffic_class: u8, numb_path: u8, sl: u8, mtu_selector: u8, rate_selector: u8, rate: u8,
  packet_life_time_selector: u8, packet_life_time: u8, preference: u8,
});
export const ROUTE = new Struct('rdma_ucm_query_route_resp', {
  node_guid: bytes(8, 8), 'ib_route[0]': PATH_RECORD, 'ib_route[1]': PATH_RECORD, src_addr: address, dst_addr: address,
  num_paths: u32, port_num: u8, reserved: bytes(3), ibdev_index: u32, reserved1: u32,
});

export const CONNECTION = new Struct('rdma_ucm_conn_param', {
  qp_num: u32, qkey: u32, private_data: privateData, private_data_len: u8, srq: u8, responder_resources: u8,
  initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8, valid: u8,
});
export const DATAGRAM = new Struct('rdma_ucm_ud_param', {
  qp_num: u32, qkey: u32, ah_attr: ADDRESS, private_data: privateData, private_data_len: u8, reserved: bytes(7),
});

/** Older libraries end these three before `ece`. */
export const ECE = new Struct('rdma_ucm_ece', { vendor_id: u32, attr_mod: u32 });
export const CONNECT = new Struct('rdma_ucm_connect', { conn_param: CONNECTION, id: u32, reserved: u32, ece: ECE });
export const ACCEPT = new Struct('rdma_ucm_accept', { uid: u64, conn_param: CONNECTION, id: u32, reserved: u32, ece: ECE });
export const EVENT = new Struct('rdma_ucm_event_resp', {
  uid: u64, id: u32, event: u32, status: u32, param: bytes(DATAGRAM.size, 4), reserved: u32, ece: ECE,
});
/** Of `param`, only the argument counts. */
export const WRITE_EVENT = new Struct('rdma_ucm_write_cm_event', { id: u32, reserved: u32, event: u32, status: u32, param: bytes(8, 8) });

export const REJECT = new Struct('rdma_ucm_reject', {
  id: u32, private_data_len: u8, reason: u8, reserved: bytes(2), private_data: privateData,
});
