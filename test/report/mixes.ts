/** Large captures that strain the report in different ways. `node --import tsx test/report/mixes.ts NAME` writes one. */
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { encodeCm } from '../../dist/wire/cm.js';
import { A, ack, B, back, frame, ipv4, pcapChunks, send, there, words } from './support.js';

const scrambled = (index) => Math.imul(index, 0x9e3779b1) >>> 8;
const request = encodeCm('req', 1n, { qpn: 5, mtuCode: 3 });

/** Each gives the packet with this index. */
export const MIXES = {
  clean: (index) => (index % 2 ? back(ack(1000, index >> 1)) : there(send(2000, index >> 1, 256))),
  errors: (index) => (index % 2 ? back(ack(1000, index >> 3, index & 2 ? 0x60 : 0x21)) : there(send(2000, index >> 3))),
  connections: (index) => ipv4(A + 256 * index, B, send(2 + index, scrambled(index))),
  refusals: (index) => (index % 2 ? back(ack(1 + index, index >> 1, 0x62)) : there(send(2 + index, index >> 1))),
  crowd: (index) => there(send(2 + (index % 16_000), 2 * Math.floor(index / 16_000))),
  rivals: (index) => (index & 8192 ? back(ack(2 + index, 0)) : there(send(2 + index, 0))),
  noise: (index) => there(frame(index % 256, 2 + (scrambled(index) % 50_000), scrambled(index + 1), [], 32)),
  handshakes(index) {
    const packet = frame(0x64, 1, index, [0x80010000, 1], 256);
    request.copy(packet, 20);
    words(1 + index).copy(packet, 44);
    words((2 + index) << 8).copy(packet, 76);
    return there(packet);
  },
};

export function mix(name, count) {
  function* packets() {
    for (let index = 0; index < count; index++) yield MIXES[name](index);
  }
  return Readable.from(pcapChunks(packets()));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) mix(process.argv[2], 1_000_000).pipe(process.stdout);
