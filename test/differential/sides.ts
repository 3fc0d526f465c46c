/** Runs the program on Soft-RoCE in a guest and on verbwire, each in a network of its own with the same address. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { inNamespace, succeed, underRun } from '../support/processes.js';
import { compile, inProject } from '../support/tools.js';

const SOURCES = 'test/differential/program';
const ADDRESS = '192.0.2.2';
const LIKE_THE_GUEST = `ip link add eth0 mtu 9000 type veth peer name tap0 mtu 9000
  ip address add ${ADDRESS}/24 dev eth0; ip link set tap0 up; ip link set eth0 up`;

function compileProgram() {
  const [first, ...others] = readdirSync(inProject(SOURCES))
    .filter((name) => name.endsWith('.c'))
    .map((name) => join(SOURCES, name));
  return compile(first, ...others.map(inProject), '-libverbs', '-lrdmacm');
}

/** Writes `kernel.log` and `verbwire.log` in the folder, and returns their paths. */
export async function runBothSides(folder, first, count) {
  const program = compileProgram();
  const logs = { kernel: join(folder, 'kernel.log'), ours: join(folder, 'verbwire.log') };
  const seconds = 900 + count;
  const inGuest = `${program} --alone ${first} ${count} > "$SCRATCH/kernel.log"`;
  const guest = [inProject('test/tools/rxe-guest'), '-c', 1, '-t', seconds, '-s', folder, inGuest];
  const host = inNamespace(
    ...['sh', '-ec', `${LIKE_THE_GUEST}; exec "$@" > "$0"`, logs.ours],
    ...underRun({ address: ADDRESS }, program, first, count),
  );
  await Promise.all([guest, host].map((command) => succeed(command, { seconds: seconds + 30 })));
  return logs;
}
