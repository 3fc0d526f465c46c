import type { Steps } from '../../../host/call.js';
import { Handles } from '../../../host/handles.js';
import { NumberTable } from '../../../model/collections.js';
import type { Resource } from '../../../nic/resources.js';
import { Subscriptions } from './events.js';
import type { Umem } from './umem.js';

/** Some methods take the handles of verbs too, which all lie below this. */
const FIRST_HANDLE = 2 ** 24;

export const isFirmwareHandle = (handle: number): boolean => handle >= FIRST_HANDLE;

interface Parts {
  readonly kind:
    | 'protection domain'
    | 'key'
    | 'completion queue'
    | 'shared receive queue'
    | 'queue pair'
    | 'PSV'
    | 'other';
  /** What commands name it by. */
  readonly number: number;
  readonly resource: Resource;
  /** The context's table of its kind, where it stands beside those that verbs have made. */
  readonly table?: { destroy(handle: number): unknown };
  readonly handle?: number;
  /** What it lies in. */
  readonly umems?: readonly Umem[];
  readonly events?: Subscriptions;
  /** In the place of the usual answer, which has its number. */
  readonly answer?: Buffer;
  onDestroyed?(): void;
}

/** An object of the NIC that a firmware command has made. */
export class FirmwareObject {
  readonly kind: Parts['kind'];
  readonly number: number;
  readonly resource: Resource;
  readonly handle: number;
  readonly events: Subscriptions | undefined;

  constructor(readonly parts: Parts) {
    ({ kind: this.kind, number: this.number, resource: this.resource, events: this.events } = parts);
    this.handle = parts.handle ?? 0;
    for (const umem of parts.umems ?? []) umem.users++;
  }

  /** The context's own tables go first when it closes, so the NIC's object may have gone already. */
  destroy(): void {
    const { resource, table, umems = [] } = this.parts;
    if (!resource.isDestroyed) table ? table.destroy(this.handle) : resource.destroy();
    for (const umem of umems) umem.users--;
    this.events?.close();
    this.parts.onDestroyed?.();
  }
}

/** A context's objects of DEVX. */
export class DevxObjects {
  readonly objects = new Handles<FirmwareObject>('DEVX object', new NumberTable(FIRST_HANDLE, 2 ** 31 - 1));
  /** A umem's id is its handle. */
  readonly umems = new Handles<Umem>('umem');
  /** To the events of the whole device. */
  readonly events = new Subscriptions();

  /** A PSV is in no other table, and holds its protection domain. */
  *destroyPsvs(): Steps {
    for (const { kind, resource } of [...this.objects.values()]) {
      if (kind === 'PSV') yield resource.destroy();
    }
  }

  /** Call this after the context's tables have been emptied. */
  *close(): Steps {
    this.events.close();
    yield* this.objects.destroyAll();
    yield* this.umems.destroyAll();
  }
}
