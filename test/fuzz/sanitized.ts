/** A copy of the package whose shim and addon are built with AddressSanitizer and UndefinedBehaviorSanitizer. */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inProject, scratchFolder } from '../support/tools.js';

const runtime = (name) => execFileSync('cc', [`-print-file-name=${name}`], { encoding: 'utf8' }).trim();
export const ASAN_RUNTIME = runtime('libasan.so');

const COPIED = 'package.json package-lock.json tsconfig.json bin dist native scripts src examples build/examples'.split(
  ' ',
);

function writeScript(path, text) {
  writeFileSync(path, `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  return path;
}

export function buildSanitized() {
  const folder = scratchFolder();
  const [plan, reports] = [join(folder, 'plan'), join(folder, 'reports')];
  // With their times, so that the build finds only the C out of date.
  execFileSync('cp', ['-a', '--parents', ...COPIED, folder], { cwd: inProject('.') });
  symlinkSync(inProject('node_modules'), join(folder, 'node_modules'));
  mkdirSync(reports);
  for (const part of ['addon', 'shim']) {
    cpSync(inProject('test/programs/planted-faults.c'), join(folder, 'native', part, 'planted-faults.c'));
  }
  const sanitizing = '-O1 -fno-omit-frame-pointer -fsanitize=address,undefined,float-cast-overflow';
  const CC = writeScript(join(folder, 'cc'), `exec cc "$@" ${sanitizing} -fno-sanitize-recover=all '-DPLAN="${plan}"'`);
  execFileSync(process.execPath, [join(folder, 'scripts/build.js')], { env: { ...process.env, CC } });

  // The daemon gets none of its launcher's environment. It is started by `process.execPath`, so that becomes this script.
  // Node and the stock programs leave memory to the system at their end, so leaks are not looked for.
  const node = join(folder, 'node');
  writeScript(
    node,
    `export ASAN_OPTIONS=detect_leaks=0:log_path=${reports}/report UBSAN_OPTIONS=print_stacktrace=1
    LD_PRELOAD=${ASAN_RUNTIME} exec '${process.execPath}' --import 'data:text/javascript,process.execPath="${node}"' "$@" 2>>${reports}/stderr`,
  );
  return {
    folder,
    place: { verbwire: [node, join(folder, 'bin/verbwire.js')], wrap: (command) => command },
    plant: (fault = '', word = '') => writeFileSync(plan, `${fault} ${word}`),
    /** What the sanitizers have said since the last call. UBSan writes to standard error, whatever its options say. */
    takeReports() {
      const files = readdirSync(reports).map((name) => join(reports, name));
      const text = files.map((file) => readFileSync(file, 'utf8')).join('');
      for (const file of files)
        if (file.endsWith('stderr')) writeFileSync(file, '');
        else rmSync(file);
      return /Sanitizer|runtime error/.test(text) ? text : '';
    },
  };
}
