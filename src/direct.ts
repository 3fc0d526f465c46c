/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export { type SendEntry, SendEntryBuilder, type SendQueueMemory } from './direct/builder.js';
export type { ReceiverOptions } from './direct/options.js';
export { openReceiver, type Receiver } from './direct/receiver.js';
export { takeSendQueue } from './direct/send-queue.js';
export { PacketFlag, traceFrame } from './direct/trace.js';
export type { Frame } from './model/packet-frame.js';
