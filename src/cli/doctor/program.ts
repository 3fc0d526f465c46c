import { basename } from 'node:path';
import { describeObstacle, obstacleIn } from '../../host/launcher/obstacles.js';
import { Obstacle } from '../../host/shim-protocol.js';
import { errorCodeOf } from '../../os/addon.js';
import { findProgram, readExecutable } from '../../os/executable.js';
import { ok, problem, type Verdict, warning } from './verdict.js';

/** How many nested `#!` interpreters the kernel follows. */
const MAX_INTERPRETERS = 4;

function examineBinary(path: string): Verdict {
  const obstacle = obstacleIn(path);
  if (obstacle === Obstacle.None) return ok(`${path} is dynamically linked`);
  const [cause, mend] = describeObstacle(path, obstacle);
  return problem(`${path} ${cause}`, mend);
}

/** Whether the shim gets into a program, or into the interpreter of a script. The program is not run. */
export function examineProgram(name: string, interpretersLeft = MAX_INTERPRETERS): Verdict {
  const path = findProgram(name);
  if (!path) return problem(`${name} is not found, or is not executable`, 'install it, or give its path');
  try {
    const file = readExecutable(path);
    if (file.kind === 'elf') return examineBinary(path);
    if (file.kind === 'other') return warning(`${path} is no binary and names no interpreter`, 'begin it with #!');
    if (interpretersLeft === 0) return problem(`${path} leads through too many interpreters`, 'mend its #! line');
    const [interpreter, ...words] = file.interpreter;
    const named = basename(interpreter) === 'env' && words.find((word) => !/^-|=/.test(word));
    return examineProgram(named || interpreter, interpretersLeft - 1);
  } catch (error) {
    if (errorCodeOf(error) !== 'EACCES') throw error;
    return warning(`${path} cannot be read, so it is not checked`, 'make it readable');
  }
}
