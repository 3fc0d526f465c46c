import { type InspectOptions, inspect } from 'node:util';

const SHOWN = [
  'name',
  'type',
  'qpn',
  'state',
  'address',
  'peerAddress',
  'gid',
  'length',
  'size',
  'lkey',
  'rkey',
  'capacity',
];

/** What `console.log` shows of a public object, since printing its fields would print the whole NIC. */
function summarize(object: object, options: InspectOptions): string {
  const fields = object as Record<string, unknown>;
  const names = fields.closed ? ['closed'] : SHOWN.filter((name) => name in object);
  return `${object.constructor.name} ${inspect(Object.fromEntries(names.map((name) => [name, fields[name]])), options)}`;
}

/** Gives a class that summary. It stays out of the class's type. */
export function showSummaries({ prototype }: { prototype: object }): void {
  Object.defineProperty(prototype, inspect.custom, {
    value(this: object, _depth: number, options: InspectOptions): string {
      return summarize(this, options);
    },
  });
}
