/** Requests for RDMA netlink, valid and mutated. */
import assert from 'node:assert/strict';
import { Attr, Flag, HEADER, Type } from '../../dist/host/netlink/abi.js';
import { text, word } from '../../dist/host/netlink/attributes.js';
import { awaitMessage } from './client.js';

const NUMBERS = [Attr.Qpn, Attr.CmIdNumber, Attr.CqNumber, Attr.RegionNumber, Attr.PdNumber, Attr.SrqNumber];
const LAST = 0xfeedf00d;

function encode(nlmsg_type, flags, nlmsg_seq, attributes) {
  const body = Buffer.concat(attributes);
  const nlmsg_len = HEADER.size + body.length;
  return Buffer.concat([HEADER.encode({ nlmsg_len, nlmsg_type, nlmsg_flags: Flag.Request | flags, nlmsg_seq }), body]);
}

function anyRequest(dice) {
  const optional = [
    word(Attr.Port, 1),
    word(Attr.StatisticOf, dice.pick([Attr.Qps, Attr.Regions])),
    word(Attr.StatisticMode, 1),
    text(Attr.FileType, dice.pick(['uverbs', 'rdma_cm'])),
    ...NUMBERS.map((type) => word(type, dice.below(32))),
  ];
  const type = Type.GetDevice + dice.below(Type.DeleteDevice + 2 - Type.GetDevice);
  const flags = dice.pick([0, Flag.Acknowledge, Flag.Dump]);
  return encode(type, flags, 0, [word(Attr.DeviceIndex, 0), ...optional.filter(() => dice.chance(0.5))]);
}

/** Whatever came before it, a last request must be answered. Some sockets are closed with their answers unread. */
export function tryNetlink(client) {
  const { dice, tally } = client;
  const socket = client.openNetlink();
  for (let left = 16; left > 0; left--) {
    const message = Buffer.concat(Array.from({ length: 1 + dice.below(3) }, () => anyRequest(dice)));
    const isMutant = client.rate > 0 && dice.chance(0.7);
    if (isMutant) tally.add('commands');
    const length = isMutant && dice.chance(0.1) ? 1 + dice.below(message.length) : message.length;
    assert.ok(socket.send((isMutant ? dice.mutate(message) : message).subarray(0, length)));
  }
  assert.ok(socket.send(encode(Type.GetSystem, 0, LAST, [])));
  for (let isDone = dice.chance(0.2); !isDone; ) {
    const answer = awaitMessage(socket);
    assert.notEqual(answer, 'closed', 'the daemon has closed a netlink socket');
    const { nlmsg_len, nlmsg_seq } = HEADER.read(answer.data);
    assert.ok(answer.data.length - nlmsg_len < 4 && answer.data.length <= 4096);
    isDone = nlmsg_seq === LAST;
  }
  socket.close();
}
