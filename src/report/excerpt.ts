/** Which rows of a long connection are worth keeping. */
import type { Row } from './row.js';
import { MARKS } from './view/data.js';

/** Rows on either side of a marked one. */
const CONTEXT = 4;

/** At most `quota` rows: the end, the start, the first trouble of each kind, then all trouble from the start on. */
export function excerpt(rows: Row[], quota: number): Row[] {
  if (rows.length <= quota) return rows;
  const isKept = new Uint8Array(rows.length);
  let room = quota;
  const keep = (from: number, to: number): void => {
    for (let at = Math.max(0, from); at < Math.min(to, rows.length) && room > 0; at++) {
      room -= 1 - isKept[at];
      isKept[at] = 1;
    }
  };
  keep(rows.length - Math.ceil(quota / 4), rows.length);
  keep(0, Math.ceil(quota / 16));
  const firsts = MARKS.map(({ mark }) => rows.findIndex((row) => row.marks & mark)).filter((at) => at >= 0);
  for (const at of firsts) keep(at, at + 1);
  for (const at of firsts) keep(at - CONTEXT, at + CONTEXT + 1);
  for (let at = 0; at < rows.length && room > 0; at++) {
    if (rows[at].marks || rows[at].cm) keep(at - CONTEXT, at + CONTEXT + 1);
  }
  keep(0, rows.length);

  let skipped = 0;
  return rows.filter((row, at) => {
    if (isKept[at]) row.skipped += skipped;
    skipped = isKept[at] ? 0 : skipped + row.skipped + row.packets;
    return isKept[at];
  });
}
