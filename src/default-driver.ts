import { RxeDriver } from './adapters/rxe/driver.js';
import type { FullProvider } from './model/provider.js';
import type { NicHost } from './providers/hosted-driver.js';

/** The first is used. */
const DRIVERS: Record<string, new (host: NicHost) => FullProvider> = {
  rxe: RxeDriver,
};

/** The driver for a NIC whose user chooses no family: in a simulation, or under the direct receiver's verbs. */
export const createDefaultDriver = (host: NicHost): FullProvider => new (Object.values(DRIVERS)[0])(host);
