import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import {
  BUFFER_BYTES,
  bytesWrittenBy,
  checkEcho,
  LARGE_BYTES,
  type Sample,
  SMALL_BATCH,
  SMALL_BYTES,
  Stopwatch,
  type Task,
  type Transport,
} from './tasks.js';

/** The client ends its side when it is done. The server ends its own once it has read everything. */
async function finish(socket: Socket): Promise<void> {
  socket.end();
  await once(socket.resume(), 'end');
}

function ping(socket: Socket, watch: Stopwatch): Promise<number> {
  const message = Buffer.alloc(SMALL_BYTES);
  let count = 0;
  return new Promise((resolve) => {
    socket.on('data', (echo) => {
      checkEcho(count++, echo.readInt32LE());
      message.writeInt32LE(count);
      if (watch.isOver) resolve(count);
      else socket.write(message);
    });
    socket.write(message);
  });
}

/**
 * `node:net` at its best: no Nagle delay, small writes corked into batches, and reads straight into the buffer. Each
 * task has a connection of its own. The server opens it, since only a connecting socket takes a read buffer.
 */
export class TcpTransport implements Transport {
  readonly buffer = Buffer.alloc(BUFFER_BYTES);

  /** The client has `accept`, and the server the port. */
  constructor(private readonly other: { accept?: () => Promise<Socket>; port?: number }) {}

  async drive(task: Task, seconds: number): Promise<Sample> {
    const socket = (await this.other.accept?.()) as Socket;
    const watch = new Stopwatch(seconds);
    const messages = await (bytesWrittenBy(task) > 0 ? this.write(socket, watch, task) : ping(socket, watch));
    await finish(socket);
    return { messages, seconds: watch.seconds };
  }

  async serve(task: Task): Promise<void> {
    const span = bytesWrittenBy(task);
    // Reading less than a large message at a time would be slower.
    const room = span === BUFFER_BYTES ? this.buffer : Buffer.alloc(LARGE_BYTES);
    let offset = 0;
    const callback = (length: number): boolean => {
      if (span === 0) socket.write(room.subarray(0, length));
      else offset = (offset + length) % room.length;
      return true;
    };
    const onread = { buffer: () => room.subarray(offset), callback };
    const socket = connect({ host: '127.0.0.1', port: this.other.port as number, noDelay: true, onread });
    await once(socket, 'close');
    room.copy(this.buffer, 0, 0, span);
  }

  private async write(socket: Socket, watch: Stopwatch, task: Task): Promise<number> {
    const [size, batchLength] = task === 'bandwidth' ? [LARGE_BYTES, 1] : [SMALL_BYTES, SMALL_BATCH];
    const messages = Array.from({ length: bytesWrittenBy(task) / size }, (_, index) =>
      this.buffer.subarray(index * size, (index + 1) * size),
    );
    let count = 0;
    while (count < messages.length || !watch.isOver) {
      socket.cork();
      for (let index = 0; index < batchLength; index++) socket.write(messages[count++ % messages.length]);
      socket.uncork();
      if (socket.writableLength >= BUFFER_BYTES) await once(socket, 'drain');
    }
    return count;
  }
}
