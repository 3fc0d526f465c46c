// usage: receive.js OPTIONS COUNT. Prints, as JSON, what a direct receiver gets.
import { setImmediate } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { openReceiver, traceFrame } from 'verbwire/direct';

/** Up to `count` packets, or to the end of the replay. */
export async function collect(receiver, count = Number.POSITIVE_INFINITY) {
  const frames = [];
  for (let total = 0; total < count && !receiver.ended; ) {
    const frame = receiver.poll();
    const packets = traceFrame(frame).map((trace, index) => {
      const bytes = receiver.buffer.subarray(frame.offsets[index], frame.offsets[index] + frame.lengths[index]);
      return { trace, flags: frame.flags[index], hex: Buffer.from(bytes).toString('hex') };
    });
    if (packets.length === 0) await setImmediate();
    else frames.push({ queue: frame.queue, ipv4ChecksumsOk: frame.ipv4ChecksumsOk, packets });
    total += packets.length;
  }
  return { mode: receiver.mode, frames, packets: frames.flatMap(({ packets }) => packets) };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const receiver = await openReceiver(JSON.parse(process.argv[2]));
  console.error('listening');
  const { mode, packets } = await collect(receiver, Number(process.argv[3]));
  receiver.close();
  console.log(JSON.stringify({ mode, packets }));
}
