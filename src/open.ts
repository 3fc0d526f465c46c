import { RxeDriver } from './adapters/rxe/driver.js';
import { EmbeddedNic } from './providers/embedded.js';
import { NIC_OPTIONS, type NicOptions } from './providers/nic-options.js';
import { checkOptions } from './verbs/arguments.js';
import { Device } from './verbs/device.js';

export interface OpenOptions extends NicOptions {}

/** Starts a software NIC in this thread. */
export async function open(options: OpenOptions = {}): Promise<Device> {
  checkOptions('open', options, NIC_OPTIONS);
  return new Device(new RxeDriver(new EmbeddedNic(options)));
}
