// npm run pin -- [FOLDER]. Writes the reports in this folder from a built package, by default this one.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { inProject } from '../../support/tools.js';
import { reportFlags, reportJson } from './commands.js';
import { reportTypes } from './declarations.js';

const root = resolve(process.argv[2] ?? inProject('.'));
const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const heading = `// The public types of verbwire ${version}, written by \`npm run pin\`. Only the namespaces' names are a promise.
// biome-ignore-all lint: it is a copy of the compiler's output`;

const reports = {
  'types.d.ts': `${heading}\n\n${reportTypes(root)}`,
  'flags.json': JSON.stringify(await reportFlags(root)),
  'output.json': JSON.stringify(await reportJson(root)),
};
for (const [name, text] of Object.entries(reports)) writeFileSync(inProject(`test/package/released/${name}`), text);
execFileSync(inProject('node_modules/.bin/biome'), ['check', '--write', inProject('test/package/released')]);
