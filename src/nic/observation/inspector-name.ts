/** Apart from the inspector, so that a launcher need not load the NIC. */
import type { Gid } from '../../model/gid.js';
import { ownUid } from '../../os/local-socket.js';

/** Of the answers. A command does not find programs whose answers it could not read. */
const VERSION = 1;

export const inspectorNameFor = (address: Gid | ''): string => `verbwire-program/${VERSION}/${ownUid()}/${address}`;
