import { statSync } from 'node:fs';
import { basename } from 'node:path';
import { errorCodeOf } from '../../os/addon.js';
import { findProgram, hasCapabilities, readExecutable } from '../../os/executable.js';
import { ok, problem, type Verdict, warning } from './verdict.js';

const SET_USER_ID = 0o4000;
const SET_GROUP_ID = 0o2000;
/** How many nested `#!` interpreters the kernel follows. */
const MAX_INTERPRETERS = 4;

function changesIdentity(path: string): boolean {
  const { mode, uid, gid } = statSync(path);
  return (
    ((mode & SET_USER_ID) !== 0 && uid !== process.getuid?.()) ||
    ((mode & SET_GROUP_ID) !== 0 && gid !== process.getgid?.())
  );
}

function examineBinary(path: string, machine: string, loader: string | undefined): Verdict {
  const node = readExecutable(process.execPath);
  if (node.kind === 'elf' && machine !== node.machine)
    return problem(`${path} is for another processor or word size than the shim`, `build it for ${process.arch}`);
  if (loader === undefined) {
    return problem(
      `${path} is statically linked, so the shim cannot be preloaded into it`,
      'link it dynamically; if it only starts other programs, check those instead',
    );
  }
  if (loader.includes('musl')) return problem(`${path} uses musl, and the shim needs glibc`, 'build it with glibc');
  if (changesIdentity(path)) {
    return problem(
      `${path} is set-user-ID or set-group-ID, so the loader ignores LD_PRELOAD`,
      'run a copy without that bit; put sudo before verbwire, not after it',
    );
  }
  if (process.getuid?.() !== 0 && hasCapabilities(path)) {
    return problem(
      `${path} has file capabilities, so the loader ignores LD_PRELOAD`,
      'run a copy of it; verbwire needs no capability, not even for raw packets',
    );
  }
  return ok(`${path} is dynamically linked`);
}

/** Whether the shim gets into a program, or into the interpreter of a script. The program is not run. */
export function examineProgram(name: string, interpretersLeft = MAX_INTERPRETERS): Verdict {
  const path = findProgram(name);
  if (!path) return problem(`${name} is not found, or is not executable`, 'install it, or give its path');
  try {
    const file = readExecutable(path);
    if (file.kind === 'elf') return examineBinary(path, file.machine, file.loader);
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
