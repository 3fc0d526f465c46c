import { checkChoice } from '../model/errors.js';
import type { StreamSocket } from '../os/stream-socket.js';
import type { Attachment, AttachmentHost } from './daemon/attachments.js';
import type { Family } from './uverbs/family.js';

/** A family's `index.ts`. Every command loads all of them, so each imports its code only when that is asked for. */
export interface Manifest {
  readonly name: string;
  /** Its device has raw Ethernet queues, which `--replay` and `--tap` need. */
  readonly hasRawEthernet?: boolean;
  /** What a cluster sets, over its own defaults, so that MPI uses this device. */
  readonly clusterEnvironment?: Readonly<Record<string, string>>;
  /** Loads the device that stock programs get from `run --adapter NAME`. */
  loadUverbs?(): Promise<Family>;
  /** Loads the way to serve a device on a socket, in the family's own protocol. */
  loadAttach?(): Promise<(socket: StreamSocket, host: AttachmentHost, settings: object) => Attachment>;
}

/** The choices of `--adapter`. The first is the default. */
export const adapterNames = (manifests: readonly Manifest[]): string[] =>
  manifests.filter(({ loadUverbs }) => loadUverbs).map(({ name }) => name);

export async function loadAdapter(manifests: readonly Manifest[], adapter: string): Promise<Family> {
  checkChoice('the adapter', adapter, adapterNames(manifests));
  return manifests.find(({ name }) => name === adapter)?.loadUverbs?.() as Promise<Family>;
}
