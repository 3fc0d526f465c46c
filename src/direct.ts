/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

import * as mlx5 from './adapters/mlx5/direct/receiver.js';

export { type SendEntry, SendEntryBuilder, type SendQueueMemory } from './adapters/mlx5/direct/builder.js';
export type { Receiver, ReceiverOptions } from './adapters/mlx5/direct/receiver.js';
export { takeSendQueue } from './adapters/mlx5/direct/send-queue.js';
export { PacketFlag, traceFrame } from './adapters/mlx5/direct/trace.js';
export type { Frame } from './model/packet-frame.js';

/** Opens a receiver. If the mode that was asked for cannot be had, it fails. */
const openReceiver = (options: mlx5.ReceiverOptions): Promise<mlx5.Receiver> =>
  mlx5.openReceiver(options, async () => (await import('./default-driver.js')).createDefaultDriver);

export { openReceiver }; // Of mlx5, like the lines above.
