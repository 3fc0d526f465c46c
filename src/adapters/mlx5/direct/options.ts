import { checkChoice, checkPowerOfTwo, checkRange, invalid, quote } from '../../../model/errors.js';
import { checkOptions } from '../../../verbs/arguments.js';

export interface ReceiverOptions {
  /** By default `'system'` if a `device` is named, and else `'soft'`, a software NIC of the receiver's own. */
  readonly provider?: 'soft' | 'system';
  /** A device of the machine's libibverbs. By default, the system provider takes the first. */
  readonly device?: string;
  /** `'dv'` reads mlx5's rings itself, and `'ibv'` uses the verbs. The default takes `'dv'` where it can. */
  readonly mode?: 'auto' | 'ibv' | 'dv';
  /** Whether `'dv'` asks for compressed completions. By default it does, if the device has them. */
  readonly compress?: boolean;
  /** A power of two up to 64; 1 by default. IPv4 is spread by its addresses, both directions alike; all else goes to queue 0. */
  readonly queues?: number;
  /** Buffers for each queue. A power of two from 64 to 16,384; 1024 by default. All buffers together take at most 1 GiB. */
  readonly size?: number;
  /** Bytes of each buffer, from 64 to 65,536; 2048 by default. A longer packet stops the receiver, as it stops a card's queue. */
  readonly bufferSize?: number;
  /** Takes the packets for this address, and copies of multicast ones. By default it gets a copy of every packet. */
  readonly mac?: string;
  /** For `'soft'`: a pcap or pcapng file, whose packets arrive once, none lost. */
  readonly replay?: string;
  /** For `'soft'`: the name of a TAP device, whose packets arrive. */
  readonly tap?: string;
}

type Defaulted = 'provider' | 'mode' | 'queues' | 'size' | 'bufferSize';

/** @internal */
export interface Settings extends Omit<ReceiverOptions, Defaulted | 'mac'>, Required<Pick<ReceiverOptions, Defaulted>> {
  readonly mac: Uint8Array | undefined;
}

const OPTIONS = ['provider', 'device', 'mode', 'compress', 'queues', 'size', 'bufferSize', 'mac', 'replay', 'tap'];
const MOST_BYTES = 2 ** 30;

function parseMac(text: string): Uint8Array {
  const digits = text.trim().replace(/[:.-]/g, '');
  if (/^[0-9a-f]{12}$/i.test(digits)) return Buffer.from(digits, 'hex');
  throw invalid(`mac is ${quote(text)}; it must be an Ethernet address, such as "02:00:00:00:00:01"`);
}

/** @internal */
export function settle(options: ReceiverOptions): Settings {
  checkOptions('openReceiver', options, OPTIONS);
  for (const name of ['device', 'mac', 'replay', 'tap'] as const) {
    const value = options[name] ?? '';
    if (typeof value !== 'string') throw invalid(`${name} is ${quote(value)}; it must be a string`);
  }
  const { device, mac, replay, tap, compress, mode = 'auto', queues = 1, size = 1024, bufferSize = 2048 } = options;
  const { provider = device === undefined ? 'soft' : 'system' } = options;
  checkChoice('provider', provider, ['soft', 'system']);
  checkChoice('mode', mode, ['auto', 'ibv', 'dv']);
  checkChoice('compress', compress ?? false, [true, false]);
  checkPowerOfTwo('queues', queues, 1, 64);
  checkPowerOfTwo('size', size, 64, 16_384);
  checkRange('bufferSize', bufferSize, 64, 65_536);
  if (queues * size * bufferSize > MOST_BYTES)
    throw invalid(`queues × size × bufferSize must be at most ${MOST_BYTES}`);
  if (compress && mode === 'ibv') throw invalid('the verbs cannot read compressed completions; use the mode "dv"');
  const sources = [replay, tap].filter((source) => source !== undefined).length;
  if (provider === 'system' && sources > 0) {
    throw invalid('the system provider takes no replay or tap; `verbwire run --adapter mlx5` has both as options');
  }
  if (provider === 'soft' && (sources !== 1 || device !== undefined)) {
    throw invalid('the soft provider needs either replay or tap for its packets, and takes no device');
  }
  return { ...options, provider, mode, queues, size, bufferSize, mac: mac === undefined ? undefined : parseMac(mac) };
}
