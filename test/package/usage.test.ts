import assert from 'node:assert/strict';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { copyPackage } from '../support/places.js';
import { freshAddress, run, succeed, underRun, VERBWIRE } from '../support/processes.js';

async function checkRefused(command, reason) {
  const { code, stdout, stderr } = await run(command);
  assert.match(stderr, /^verbwire: \P{Cc}+\n$/u);
  assert.match(stderr, reason);
  assert.deepEqual({ code, stdout }, { code: 1, stdout: '' });
}

const CLEAR_SCREEN = '\x1b[2J\n';
const MISTAKES = [
  [['chek'], /unknown command 'chek' \(Did you mean check\?\)/],
  [[CLEAR_SCREEN], /unknown command '\\x1b/],
  [['run'], /missing required argument/],
  [['run', '--', ''], /the command is empty/],
  [['run', '--adapter', CLEAR_SCREEN, '--', 'true'], /one of rxe, mlx5, mana/],
  [['bench', '--seconds', '0'], /from 0.01 to 60/],
  [['check', '--json', '--provider', CLEAR_SCREEN], /must be one of "soft"/],
  [['stat', '--json', '--address', freshAddress()], /no NIC of yours/],
  [['dump', '--address', 'nowhere'], /IPv4 or IPv6 address/],
  [['report', 'capture.pcap'], /--out/],
  [['devices', 'all'], /too many arguments/],
  [['virtio'], /--socket/],
  [['doctor', '--jsn'], /Did you mean --json/],
];

for (const [args, reason] of MISTAKES) {
  test(`${JSON.stringify(args[0])} refuses in one line: ${reason}`, () => checkRefused([...VERBWIRE, ...args], reason));
}

test('output that cannot be written is a failure', () =>
  checkRefused(['sh', '-c', '"$@" > /dev/full', 'sh', ...VERBWIRE, 'devices', '--json'], /ENOSPC/));

test('a watch ends quietly when its reader has left', async () => {
  const address = freshAddress();
  const watch = [...VERBWIRE, 'stat', '--watch', '--json', '--address', address];
  const { stdout, stderr } = await succeed(underRun({ address }, 'sh', '-c', '"$@" | head -n 1', 'sh', ...watch));
  assert.deepEqual([JSON.parse(stdout).address, stderr], [address, '']);
});

test('a missing part, or an addon for another machine, is named in one line', async () => {
  const folder = copyPackage();
  const runs = [process.execPath, join(folder, 'bin/verbwire.js'), 'run', '--address', freshAddress(), '--', 'true'];
  rmSync(join(folder, 'build/libverbwire-shim.so'));
  await checkRefused(runs, /libverbwire-shim.so is missing; install/);

  const addon = join(folder, 'build/verbwire.node');
  const [elfMachineOffset, sparc] = [18, 43];
  writeFileSync(addon, readFileSync(addon).fill(sparc, elfMachineOffset, elfMachineOffset + 1));
  await checkRefused(runs, /addon does not load on linux-.*git URL/);
  rmSync(addon);
  await checkRefused(runs, /addon does not load.*Cannot find.*npm run build/);
  rmSync(join(folder, 'dist'), { recursive: true });
  await checkRefused(runs, /not built yet/);
});
