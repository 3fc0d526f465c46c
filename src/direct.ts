/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

import type { ReceiverOptions } from './adapters/mlx5/direct/options.js';
import * as mlx5 from './adapters/mlx5/direct/receiver.js';

export { type SendEntry, SendEntryBuilder, type SendQueueMemory } from './adapters/mlx5/direct/builder.js';
export type { ReceiverOptions } from './adapters/mlx5/direct/options.js';
export type { Receiver } from './adapters/mlx5/direct/receiver.js';
export { takeSendQueue } from './adapters/mlx5/direct/send-queue.js';
export { PacketFlag, traceFrame } from './adapters/mlx5/direct/trace.js';
export type { Frame } from './model/packet-frame.js';

/** Opens a receiver. If the mode that was asked for cannot be had, it fails. */
export const openReceiver = (options: ReceiverOptions): Promise<mlx5.Receiver> =>
  mlx5.openReceiver(options, async () => (await import('./default-driver.js')).createDefaultDriver);
