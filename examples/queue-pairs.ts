// Two NICs in one program: a write and a message cross between them as RoCEv2 packets.
import { open } from 'verbwire';

await using here = await open();
await using there = await open();

const client = here.createPd().createQp({ type: 'rc', cq: here.createCq() });
const server = there.createPd().createQp({ type: 'rc', cq: there.createCq() });
client.connect(server.endpoint);
server.connect(client.endpoint);

const memory = server.pd.alloc(4096, { access: ['local_write', 'remote_write'] });
await client.write(Buffer.from('hello'), memory.remote);
console.log(memory.bytes.toString('utf8', 0, 5));

const [{ length }] = await Promise.all([server.receive(memory), client.send(Buffer.from('world'))]);
console.log(memory.bytes.toString('utf8', 0, length));
