import { LONGEST_TIMER_MS } from '../model/environment.js';
import { checkRange, invalid, quote } from '../model/errors.js';
import type { DeviceLimits } from '../model/limits.js';
import { checkResource } from '../verbs/arguments.js';
import { Device } from '../verbs/device.js';
import { ProtectionDomain } from '../verbs/protection-domain.js';

/** A string goes as UTF-8. */
export type PrivateData = Uint8Array | string;

/** What `listen` and `connect` both take. */
export interface ConnectionOptions {
  /** From `open`. By default, a software NIC that this thread's listeners and connections share. */
  readonly device?: Device;
  /** By default, one that all connections of the device share. A peer that learns a key can use it on any of them. */
  readonly pd?: ProtectionDomain;
  /** Requests that are posted at once; more wait their turn. Default 126. */
  readonly maxSend?: number;
  /** Receives that are posted at once; more wait their turn. Default 127. */
  readonly maxReceive?: number;
  /** Milliseconds between the empty writes that find a dead peer. Default 3000; 0 sends none. */
  readonly keepAlive?: number;
  /**
   * Milliseconds before a packet goes again, rounded up to 4.096 µs × 2ⁿ. After 8 tries the peer is dead. Default 500.
   * When the peer disconnects, requests in flight get four times this, and at most 2 s, to be acknowledged. One that is
   * rejected after that may still have arrived.
   */
  readonly ackTimeout?: number;
}

export const CONNECTION_OPTIONS = ['device', 'pd', 'maxSend', 'maxReceive', 'keepAlive', 'ackTimeout'];

export type Settings = Required<Omit<ConnectionOptions, 'device' | 'pd'>>;

const LONGEST_ACK_TIMEOUT_MS = 3_600_000;

export function settingsOf(options: ConnectionOptions, { maxQueueSize }: DeviceLimits): Settings {
  // One entry of the send queue is kept for the keep-alive.
  const mostSends = maxQueueSize - 1;
  return {
    maxSend: checkRange('maxSend', options.maxSend ?? Math.min(126, mostSends), 1, mostSends),
    maxReceive: checkRange('maxReceive', options.maxReceive ?? Math.min(127, maxQueueSize), 1, maxQueueSize),
    keepAlive: checkRange('keepAlive', options.keepAlive ?? 3000, 0, LONGEST_TIMER_MS),
    ackTimeout: checkRange('ackTimeout', options.ackTimeout ?? 500, 1, LONGEST_ACK_TIMEOUT_MS),
  };
}

/** The domain that the caller chose, by itself or by its device. */
export function chosenDomain({ device, pd }: ConnectionOptions): ProtectionDomain | undefined {
  if (device !== undefined && !(device instanceof Device)) {
    throw invalid(`device is ${quote(device)}; it must be a Device, from await open()`);
  }
  const chosen = pd === undefined ? device?.sharedPd : checkResource('pd', pd, ProtectionDomain, device ?? pd?.device);
  chosen?.device.checkHas('connections');
  return chosen;
}

const PRIVATE_DATA_BYTES = { connect: 56, accept: 196, reject: 148 };

export function privateBytes(call: keyof typeof PRIVATE_DATA_BYTES, data: PrivateData = ''): Buffer {
  if (typeof data !== 'string' && !(data instanceof Uint8Array)) {
    throw invalid(`privateData is ${quote(data)}; it must be bytes or a string`);
  }
  const [length, most] = [Buffer.byteLength(data), PRIVATE_DATA_BYTES[call]];
  if (length > most) throw invalid(`privateData has ${length} bytes, but ${call} carries at most ${most}`);
  return Buffer.from(data);
}
