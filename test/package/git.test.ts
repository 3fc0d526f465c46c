import { cpSync } from 'node:fs';
import { test } from 'node:test';
import { succeed } from '../support/processes.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';
import { checkFirstSteps, locked, newProject } from './support.js';

/** The clone as it is now, with what has not been committed. */
async function snapshot() {
  const cwd = scratchFolder();
  const left = ['.git', 'node_modules', 'dist', 'build'].map(inProject);
  cpSync(inProject('.'), cwd, { recursive: true, filter: (path) => !left.includes(path) });
  const commit = 'git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm snapshot';
  await succeed(['sh', '-ec', `git init -q; git add -A; ${commit}`], { cwd });
  return cwd;
}

test('a git URL builds the package, and a user who is not root runs it', needs('git', 'ibv_devinfo'), async () => {
  await checkFirstSteps(await newProject([`git+file://${await snapshot()}`, locked('tsx')]));
});
