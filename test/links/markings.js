// Prints what the GRH says of datagrams between two NICs. The arguments are their addresses, and the options of both.
import { GRH_BYTES, open } from 'verbwire';

const [from, to, options] = process.argv.slice(2);
const { capture, ...shared } = JSON.parse(options);

async function side(address, more) {
  const device = await open({ address, ...shared, ...more });
  const pd = device.createPd();
  const qp = pd.createQp({ type: 'ud', cq: device.createCq() });
  qp.ready({ qkey: 1 });
  return { device, pd, qp };
}

const a = await side(from);
const b = from === to ? a : await side(to, { capture });
// A ring takes a first datagram to set up.
for (const marking of [{}, { trafficClass: 0xfc, hopLimit: 5, flowLabel: 0xabcde }, {}]) {
  const room = b.pd.alloc(GRH_BYTES + 8);
  const ah = a.pd.createAddressHandle({ gid: to, ...marking });
  await Promise.all([b.qp.receive(room), a.qp.send(a.pd.alloc(8), { ah, qpn: b.qp.qpn })]);
  const grh = Buffer.from(room.bytes);
  const fields = to.includes(':') ? [grh.readUInt32BE(), grh[7]] : [grh[21], grh[28]];
  console.log(fields.map((field) => field.toString(16)).join(' '));
}
console.log(b.device.counters().shm_rcvd_pkts > 0 ? 'shared memory' : 'no ring');
for (const { device } of new Set([a, b])) device.closeAll();
