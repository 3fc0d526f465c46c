import { RxeDriver } from './adapters/rxe/driver.js';
import type { Provider } from './model/provider.js';
import type { NicHost } from './providers/hosted-driver.js';

/** The first is used. It must be able to express all that the NIC can do. */
const DRIVERS: Record<string, new (host: NicHost) => Provider> = {
  rxe: RxeDriver,
};

/** The driver for a NIC whose user chooses no family: in a simulation, or under the direct receiver's verbs. */
export const createDefaultDriver = (host: NicHost): Provider => new (Object.values(DRIVERS)[0])(host);
