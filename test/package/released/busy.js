// usage: busy.js ADAPTER ADDRESS. Leaves an entry in every kind of ring, so that `stat` and `dump` show all their keys.
import { listen, open } from 'verbwire';
import { openReceiver } from 'verbwire/direct';

const [adapter, host] = process.argv.slice(-2);
const device = await open({ provider: 'system' });
const pd = device.createPd();
const local = pd.alloc(1024, { access: ['local_write', 'remote_write'] });
const newQp = (options) => pd.createQp({ type: 'rc', cq: device.createCq(), ...options });

const [qp, peer] = [newQp(), newQp()];
qp.connect(peer.endpoint);
peer.connect(qp.endpoint);
peer.postReceive([{ local }, { local }]);
await qp.send(local);
// A drained queue leaves its sends in the ring. libmana posts none to one.
if (adapter !== 'mana') {
  qp.modify({ state: 'sqd' });
  qp.postSend({ opcode: 'write', local, remote: local.remote });
}
if (device.features.has('srq')) {
  const srq = pd.createSrq();
  srq.postReceive({ local });
  newQp({ srq });
}
if (adapter === 'rxe') await listen({ device, host });
if (adapter === 'mlx5') await openReceiver({ provider: 'system', mac: '02:00:00:00:00:01', queues: 2, size: 64 });
console.log('ready');
process.stdin.resume();
