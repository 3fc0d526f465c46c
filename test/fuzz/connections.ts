/** A program's use of rdma_cm, in valid commands, which its client may mutate. */
import * as abi from '../../dist/host/ucma/abi.js';
import { Gid } from '../../dist/model/gid.js';
import { CmEventType, PortSpace } from '../../dist/nic/cm/types.js';
import { socketAddress } from '../../dist/os/udp.js';
import { CM_PORT } from './packets.js';

/** As `rdma_user_cm.h` numbers them. */
export const [CREATE, DESTROY, BIND, RESOLVE, ROUTE, QUERY, CONNECT, LISTEN, ACCEPT, REJECT, DISCONNECT, ATTRIBUTES] =
  Array(12).keys();
const [GET_EVENT, SET_OPTION, NOTIFY, JOIN, LEAVE, MIGRATE] = [12, 14, 15, 16, 17, 18];
const [QUERY_ANY, RESOLVE_ANY, WRITE_EVENT] = [19, 21, 24];
const parameters = { private_data_len: 20, initiator_depth: 1, retry_count: 7, valid: 1 };

export class CmSession {
  constructor(client, own) {
    Object.assign(this, { client, dice: client.dice, file: client.open('rdma_cm'), other: client.open('rdma_cm') });
    this.ask = (...parameters) => client.cm(this.file, ...parameters);
    for (const ps of [PortSpace.Tcp, PortSpace.Udp]) {
      const id = this.#create(ps);
      this.ask(SET_OPTION, abi.SET_OPTION, { id, optname: 1, optval: client.input, optlen: 4 });
      this.ask(BIND, abi.BIND, { id, addr: socketAddress(own.ip, CM_PORT) });
      this.ask(LISTEN, abi.LISTEN, { id, backlog: 8 });
    }
  }

  /** Begins a connection, and answers the events that wait. */
  talkTo(peer) {
    const { client, dice, ask } = this;
    const id = this.#create(dice.pick([PortSpace.Tcp, PortSpace.Tcp, PortSpace.Udp]));
    const dst_addr = socketAddress(peer.ip, CM_PORT);
    if (dice.chance(0.5)) ask(RESOLVE, abi.RESOLVE_ADDRESS, { id, dst_addr });
    else ask(RESOLVE_ANY, abi.RESOLVE_ANY, { id, dst_addr, dst_size: dst_addr.length });
    const group = ask(JOIN, abi.JOIN, { id, addr: socketAddress(Gid.parse('239.1.2.3').ip, 0) }, abi.ID);
    if (group && dice.chance(0.5)) ask(LEAVE, abi.RESPONSE_AND_ID, group, abi.EVENTS_REPORTED);
    ask(ROUTE, abi.RESOLVE_ROUTE, { id, timeout_ms: 1 });
    ask(QUERY_ANY, abi.QUERY, { id, option: dice.below(3) }, abi.ADDRESSES);
    if (dice.chance(0.1)) ask(WRITE_EVENT, abi.WRITE_EVENT, { id, event: CmEventType.User });
    ask(CONNECT, abi.CONNECT, { id, conn_param: this.#offer() });
    if (dice.chance(0.1)) client.cm(this.other, MIGRATE, abi.MIGRATE, { id, fd: this.file.fd }, abi.EVENTS_REPORTED);
    for (let left = 6; left > 0; left--) {
      const event = ask(GET_EVENT, abi.GET_EVENT, {}, abi.EVENT);
      if (!event) return;
      if (event.event > CmEventType.RouteError) client.batch(() => this.#answer(event));
    }
  }

  #answer({ id, event }) {
    const { dice, ask } = this;
    if (event === CmEventType.Established) this.client.tally.add('connections');
    ask(QUERY, abi.RESPONSE_AND_ID, { id }, abi.ROUTE);
    ask(ATTRIBUTES, abi.QP_ATTRIBUTES_FOR, { id, qp_state: 1 + dice.below(3) }, abi.ROUTE);
    if (dice.chance(0.09)) ask(DESTROY, abi.RESPONSE_AND_ID, { id }, abi.EVENTS_REPORTED);
    else if (dice.chance(0.1)) ask(REJECT, abi.REJECT, { id, private_data_len: 8 });
    else if (event === CmEventType.ConnectRequest) ask(ACCEPT, abi.ACCEPT, { id, uid: 1, conn_param: this.#offer() });
    else if (event === CmEventType.ConnectResponse) ask(ACCEPT, abi.ACCEPT, { id });
    else ask(DISCONNECT, abi.ID, { id });
    if (dice.chance(0.2)) ask(NOTIFY, abi.NOTIFY, { id, event: 4 });
  }

  /** Now and then a number repeats, which makes a connection stale. */
  #offer() {
    return { ...parameters, qp_num: this.dice.below(64) };
  }

  #create(ps) {
    const { id = 0 } = this.ask(CREATE, abi.CREATE_ID, { ps, uid: 1 }, abi.ID);
    this.client.known.push(id);
    return id;
  }
}
