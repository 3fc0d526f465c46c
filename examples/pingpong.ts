// The client of stock ibv_rc_pingpong, on the batch API: it swaps endpoints over TCP, then bounces a message.
//   verbwire run --address 127.0.0.2 -- ibv_rc_pingpong -g 1
//   node build/examples/pingpong.js 127.0.0.2 [TCP-PORT] [ITERATIONS]
import { once } from 'node:events';
import { createConnection } from 'node:net';
import { CompletionBatch, type Endpoint, open } from 'verbwire';

const [host = '127.0.0.2', port = '18515', iterations = '1000'] = process.argv.slice(2);

// The defaults of ibv_rc_pingpong.
const MESSAGE_BYTES = 4096;
const MTU = 1024;

const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, '0');

/** Each side says `LID:QPN:PSN:GID` in hexadecimal, with a closing zero byte. Our GID is an IPv4 address. */
async function swapEndpoints({ gid, qpn, psn }: Endpoint): Promise<Endpoint> {
  const address = Buffer.from(gid.split('.').map(Number)).toString('hex');
  const own = `0000:${hex(qpn, 6)}:${hex(psn, 6)}:${`ffff${address}`.padStart(32, '0')}\0`;
  const socket = createConnection(Number(port), host);
  socket.write(own);
  let answer = '';
  while (answer.length < own.length) answer += (await once(socket, 'data'))[0];
  await once(socket.end('done\0'), 'finish');
  const [, peerQpn, peerPsn, peerGid] = answer.slice(0, -1).split(':');
  return {
    gid: peerGid.replace(/(.{4})(?!$)/g, '$1:'),
    qpn: Number.parseInt(peerQpn, 16),
    psn: Number.parseInt(peerPsn, 16),
  };
}

await using device = await open();
const cq = device.createCq();
const qp = device.createPd().createQp({ type: 'rc', cq });
qp.connect(await swapEndpoints(qp.endpoint), { mtu: MTU });

// The requests and the batch are made once, so the loop allocates nothing.
const ping = { opcode: 'send', local: qp.pd.alloc(MESSAGE_BYTES) } as const;
const pong = { local: qp.pd.alloc(MESSAGE_BYTES) };
const batch = new CompletionBatch();

const start = performance.now();
for (let round = 0; round < Number(iterations); round++) {
  qp.postReceive(pong);
  qp.postSend(ping);
  for (let missing = 2; missing > 0; missing -= batch.length) {
    cq.poll(batch);
    for (let index = 0; index < batch.length; index++) batch.at(index).check();
  }
}
const microseconds = (1000 * (performance.now() - start)) / Number(iterations);
console.log(`${iterations} round trips of ${MESSAGE_BYTES} bytes, ${microseconds.toFixed(1)} µs each`);
