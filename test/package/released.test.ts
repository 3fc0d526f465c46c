// A program written against a release keeps working. The reports in released/ are of the last one.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { inProject, needs, RDMA_CORE_65, scratchFolder, VERBS_HEADER } from '../support/tools.js';
import { brokenFlags, brokenJson, collect, flagsIn, reportFlags, reportJson } from './released/commands.js';
import { brokenTypes } from './released/compare-types.js';
import { reportTypes, undocumented, unexportedTypes } from './released/declarations.js';

const root = inProject('.');
const released = (name) => inProject(`test/package/released/${name}`);
const read = (name) => JSON.parse(readFileSync(released(name), 'utf8'));

test('no released type has gone or narrowed', () => assert.deepEqual(brokenTypes(released('types.d.ts'), root), []));

test('every type that a public signature names is exported', () => assert.deepEqual(unexportedTypes(root), []));

test('every public function, class and method has a doc comment', () => assert.deepEqual(undocumented(root), []));

test('no released command, flag, choice or default has gone', async () =>
  assert.deepEqual(brokenFlags(read('flags.json'), await reportFlags(root)), []));

test('no released key of --json has gone or changed its type', needs(VERBS_HEADER, RDMA_CORE_65), async () =>
  assert.deepEqual(brokenJson(read('output.json'), await reportJson(root)), []),
);

function packageOf(declarations) {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ exports: { '.': { types: 'index.d.ts' } } }));
  writeFileSync(join(folder, 'index.d.ts'), declarations.join('\n'));
  return folder;
}

/** `«was¦now»` marks a change, and `#` the name. With each goes what the check must say, or nothing if it is allowed. */
const CHANGES = [
  ['«function #(): void¦»', '# is gone'],
  ['class # { «close(): void¦private close» }', '#.close is gone'],
  ['class # { «[Symbol.dispose](): void¦» }', '#.[Symbol.dispose] is gone'],
  ['class # { «static of(): void¦» }', '#.of is gone'],
  ['class # { «¦readonly »size: number }', '#.size is now readonly'],
  ['class # { constructor(size«?¦»: number) }', '#(size) is now required'],
  ['class # { post(id: number« | bigint¦»): void }', '#.post(id) no longer takes bigint'],
  ['class # { post(id: number«, count?: number¦»): void }', '#.post(count) is gone'],
  ['class # { get state(): "up"«¦ | "down"» }', '#.state may now be "down"'],
  ['type # = "rc" | "uc"« | "ud"¦»', '# no longer takes "ud"'],
  ['interface #«<Type = 1>¦<Type>» { type: Type }', '# takes other type arguments'],
  ['interface # { size?: 1«; link?: 2¦» }', '#.link is gone'],
  ['function #(options: { path?: { port?: 1«; gid?: 2¦» } }): void', '#(options).path.gid is gone'],
  ['function #(options: { port?: 1«¦; gid: 2» }): void', '#(options).gid is now required'],
  [
    'function #(request: { op: 1; local«?¦»: 1 } | { op: 2 }): void',
    '#(request).local no longer takes undefined',
    '#(request).local is now required',
  ],
  ['function #(list: «readonly ¦»number[]): void', '#(list) no longer takes readonly number[]'],
  ['function #(source: «Base¦Heir»): void', '#(source) no longer takes Base'],
  ['function #(): «Heir¦Base»', '#() may now be Base'],
  ['function #(): Promise<number«¦ | undefined»>', '#()<> may now be undefined'],
  ['function #(): «number¦any»', '#() may now be any'],
  ['function #(listener: (id: number«¦ | bigint») => void): void', '#(listener)(id) may now be bigint'],
  ['function #<Type extends "rc"« | "uc"¦»>(type: Type): void', '#(type) no longer takes "uc"'],
  ['«¦function #(): void»'],
  ['class # { private «old¦renamed»; close(): void«¦; more(): void» }'],
  ['type # = "rc" | "uc"«¦ | "ud"»'],
  ['function #(id: number«¦ | bigint, count?: number»): «void¦number»'],
  ['function #(options: { port?: 1«¦; gid?: 2» }): { size: number«¦; more: 1» }'],
  ['function #(source: «Heir¦Base»): «Base | undefined¦Heir»'],
  ['function #(options: «Inner¦Renamed»): void'],
];

test('planted removals and narrowings of types are found, and additions pass', () => {
  const version = (side) =>
    packageOf([
      'declare class Base {\nprivate id;\n}\ndeclare class Heir extends Base { more: 1 }\nexport type { Base, Heir };',
      `interface ${side === '$1' ? 'Inner' : 'Renamed'} { size?: number }`,
      ...CHANGES.map(([change], index) => change.replace(/«(.*?)¦(.*?)»/g, side).replace('#', `Item${index}`))
        .filter(Boolean)
        .map((text) => `declare ${text}\nexport { ${text.match(/Item\d+/)} };`),
    ]);
  const [before, after] = [version('$1'), version('$2')];
  const report = join(scratchFolder(), 'types.d.ts');
  writeFileSync(report, reportTypes(before));
  assert.deepEqual(brokenTypes(report, before), []);
  const expected = CHANGES.flatMap(([, ...lines], index) => lines.map((line) => line.replace('#', `Item${index}`)));
  assert.deepEqual(brokenTypes(report, after).sort(), expected.sort());
  assert.deepEqual(unexportedTypes(after), ['Renamed']);
  assert.ok(undocumented(after).includes('Item4') && undocumented(after).includes('Item6.post'));
});

test('planted changes of flags and of JSON are found, and additions pass', () => {
  const flags = (...entries) => [...flagsIn('run', `Options:\n  ${entries.join('\n  ')}\n`)];
  const before = flags(
    '--link <link>  the link (choices: "auto",\n      "udp", default: "auto")',
    '--strict  strictly',
  );
  const after = flags('--link <way>  the way (choices: "auto", "shm", default: "shm")', '--explain  say why');
  assert.deepEqual(brokenFlags(before, after), ['run --link takes udp', 'run --link defaults to auto', 'run --strict']);

  const was = collect({}, 'stat', { pid: 1, qps: [{ qpn: 1, peer: null }, { peer: { qpn: 2 } }] });
  const now = collect({}, 'stat', { pid: 1, more: true, qps: [{ qpn: '0x1', peer: {} }] });
  assert.deepEqual(brokenJson(was, now), ['stat.qps[].qpn may now be string', 'stat.qps[].peer.qpn is gone']);
});
