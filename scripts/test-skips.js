// A reporter of node:test, which lists the skipped tests by their reason and file.
import { relative } from 'node:path';

export default async function* listSkips(events) {
  const reasons = new Map();
  for await (const { type, data } of events) {
    if (type !== 'test:pass' || !data.skip) continue;
    const reason = data.skip === true ? 'no reason given' : data.skip;
    reasons.set(reason, [...(reasons.get(reason) ?? []), `${relative('.', data.file ?? '')}: ${data.name}`]);
  }
  for (const [reason, names] of reasons) yield `  ${reason}\n${names.map((name) => `    ${name}\n`).join('')}`;
}
