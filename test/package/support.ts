import assert from 'node:assert/strict';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { asUser, packages } from '../support/places.js';
import { freshAddress, succeed } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';

/** The version that the clone has, and so npm's cache too. */
export const locked = (name) => `${name}@${packages[`node_modules/${name}`].version}`;

/** A user's project outside the clone, with the README's program and these packages. Returns its folder. */
export async function newProject(wanted, env = {}) {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, 'package.json'), '{ "private": true, "type": "module" }');
  copyFileSync(inProject('examples/hello.ts'), join(cwd, 'hello.ts'));
  const flags = ['--prefer-offline', '--no-audit', '--no-fund', '--loglevel=error'];
  await succeed(['npm', 'install', ...flags, ...wanted], { cwd, env, seconds: 300 });
  return cwd;
}

/** Runs in a project as a user who is not root, with the project's commands on PATH. */
export function succeedAsUser(project, ...command) {
  const { wrap, verbwire } = asUser();
  const path = [join(project, 'node_modules/.bin'), join(verbwire[0], '..'), '/usr/bin', '/bin'].join(':');
  return succeed(wrap(['env', '--chdir', project, `PATH=${path}`, ...command]));
}

export async function checkFirstSteps(project) {
  const runs = ['verbwire', 'run', '--address', freshAddress(), '--'];
  const { stdout } = await succeedAsUser(project, ...runs, 'sh', '-c', 'echo "user $(id -u)"; ibv_devinfo');
  assert.match(stdout, /^user [1-9].*hca_id:\s+rxe0.*PORT_ACTIVE/s);
  assert.equal((await succeedAsUser(project, 'tsx', 'hello.ts')).stdout, 'hello\nworld\n');
}

export const YAML = '/usr/lib/python3/dist-packages/yaml';

export async function actionSteps() {
  const convert = 'import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)';
  const { stdout } = await succeed(['/usr/bin/python3', '-c', convert], {
    input: readFileSync(inProject('action.yml')),
  });
  return JSON.parse(stdout).runs.steps;
}
