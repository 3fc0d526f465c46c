// A client writes into a server's memory, and then sends it a message.
import { connect, listen, RemoteRange } from 'verbwire';

await using listener = await listen({ onRequest: (request) => request.accept(memory.remote.toBytes()) });
using memory = listener.pd.alloc(4096, { access: ['local_write', 'remote_write'] });

await using client = await connect(listener.address);
await using server = await listener.accept();

await client.write(Buffer.from('hello'), RemoteRange.from(client.privateData));
console.log(memory.bytes.toString('utf8', 0, 5));

const [{ length }] = await Promise.all([server.receive(memory), client.send(Buffer.from('world'))]);
console.log(memory.bytes.toString('utf8', 0, length));
