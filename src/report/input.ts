import { Readable } from 'node:stream';
import { constants, createGunzip } from 'node:zlib';
import { CaptureError } from '../wire/capture/packet.js';

const GZIP_MAGIC = Buffer.from([0x1f, 0x8b]);

/** The stream's bytes, unpacked if they are gzipped. An archive that is cut short gives what it has. */
export async function* unpacked(stream: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const rest = stream[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < GZIP_MAGIC.length) {
    const { done, value } = await rest.next();
    if (done) break;
    head = Buffer.concat([head, value]);
  }
  async function* all(): AsyncGenerator<Buffer> {
    yield head;
    yield* { [Symbol.asyncIterator]: () => rest };
  }
  if (head.indexOf(GZIP_MAGIC) !== 0) return yield* all();
  try {
    yield* Readable.from(all()).compose(createGunzip({ finishFlush: constants.Z_SYNC_FLUSH, chunkSize: 1 << 16 }));
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw code?.startsWith('Z_') ? new CaptureError(`its gzip data is damaged (${message})`) : error;
  }
}
