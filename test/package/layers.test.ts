import assert from 'node:assert/strict';
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { run, succeed } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';

function copyOf(...names) {
  const folder = scratchFolder();
  for (const name of names) cpSync(inProject(name), join(folder, name), { recursive: true });
  return folder;
}

const NIC = 'model/ may not import nic/nic.ts';
const COMPUTED = 'it computes the path';

/** A file, its text, and what the check must say of it, if anything. */
const PLANTED = [
  ['nic/nic.ts', "import '../model/text.js'; import 'node:fs'; import 'commander';"],
  ['model/text.ts', "// import '../nic/nic.js';"],
  ['model/static.ts', "import { Nic } from '../nic/nic.js';", NIC],
  ['model/bare.ts', "import '../nic/nic.js';", NIC],
  ['model/type.ts', "import type { Nic } from '../nic/nic.js';", NIC],
  ['model/inline-type.ts', "type Nic = import('../nic/nic.js').Nic;", NIC],
  ['model/dynamic.ts', 'const load = () => import(`../nic/nic.js`);', NIC],
  ['model/export.ts', "export { Nic } from '../nic/nic.js';", NIC],
  ['model/export-all.ts', "export * from './../wire/../nic/nic.js';", NIC],
  ['model/require.ts', "import nic = require('../nic/nic.js');", NIC],
  ['model/reference.ts', '/// <reference path="../nic/nic.ts" />', NIC],
  ['model/augment.ts', "declare module '../nic/nic.js' {}", NIC],
  ['model/script.ts', "new Worker(new URL('../nic/nic.js', import.meta.url));", NIC],
  ['model/plain.js', "import '../nic/nic.js';", NIC],
  ['model/self.ts', "import { open } from 'verbwire';", 'verbwire is neither'],
  ['model/built.ts', "import '../../dist/model/text.js';", '../../dist/model/text.js is no file of a layer'],
  ['model/computed.ts', 'const load = (name) => import(name);', COMPUTED],
  ['model/resolved.ts', "import.meta.resolve('../nic/nic.js');", COMPUTED],
  ['model/module.ts', "import { createRequire } from 'node:module';", COMPUTED],
  ['stray.ts', '', 'it is in no layer'],
  ['adapters/stray.ts', '', 'it is in no layer'],
  ['adapters/index.ts', "import './one/index.js';"],
  ['adapters/one/index.ts', ''],
  ['adapters/two/index.ts', "import '../one/index.js';", 'adapters/two/ may not import adapters/one/index.ts'],
  ['host/list.ts', "import '../adapters/index.js';", 'host/ may not import adapters/index.ts'],
  ['daemon.ts', ''],
  ['host/start.ts', "new URL('../daemon.js', import.meta.url);"],
  ['host/load.ts', "import '../daemon.js';", 'host/ may not import daemon.ts'],
  ['wire/a.ts', "import { b } from './b.js';", 'a cycle of values: wire/a.ts → wire/b.ts → wire/a.ts'],
  ['wire/b.ts', "export { a as b } from './a.js'; import './c.js';"],
  ['wire/c.ts', "import type { A } from './a.js'; import { type B } from './b.js';"],
];

test('the check of the layers finds each planted violation, and nothing else', async () => {
  const folder = copyOf('package.json');
  for (const [file, text] of PLANTED) {
    mkdirSync(dirname(join(folder, 'src', file)), { recursive: true });
    writeFileSync(join(folder, 'src', file), text);
  }
  const { code, stderr } = await run([process.execPath, inProject('scripts/check-layers.js'), folder]);
  assert.equal(code, 1);
  const lines = stderr.split('\n').filter((line) => line.startsWith('src/'));
  const expected = PLANTED.flatMap(([file, , problem]) => (problem ? `src/${file}: ${problem}` : []));
  const found = lines.map((line) => expected.find((start) => line.startsWith(start)) ?? line);
  assert.deepEqual(found.sort(), expected.sort());
});

const NAMING_FAMILIES = ['adapters/index.ts', 'open.ts', 'direct.ts', 'default-driver.ts', 'cli/main.ts'];

for (const entry of readdirSync(inProject('src/adapters'), { withFileTypes: true })) {
  if (!entry.isDirectory()) continue;
  test(`the tree compiles without ${entry.name}'s folder, and its lines in the list and the entry points`, async () => {
    const folder = copyOf('src', 'package.json', 'tsconfig.json');
    symlinkSync(inProject('node_modules'), join(folder, 'node_modules'));
    rmSync(join(folder, 'src/adapters', entry.name), { recursive: true });
    for (const file of NAMING_FAMILIES.map((name) => join(folder, 'src', name))) {
      const lines = readFileSync(file, 'utf8').split('\n');
      // "efa" is also a part of "default".
      const namesFamily = (line) => line.toLowerCase().replaceAll('default', '').includes(entry.name);
      writeFileSync(file, lines.filter((line) => !namesFamily(line)).join('\n'));
    }
    await succeed([inProject('node_modules/.bin/tsc'), '--noEmit', '--project', folder], { seconds: 120 });
  });
}
