import { readFileSync } from 'node:fs';
import { HERE, statOf } from '../support/nic.js';
import { freshAddress, start, until } from '../support/processes.js';
import { compile, needs, VERBS_HEADER } from '../support/tools.js';

export const COMPILER = needs(VERBS_HEADER, '/usr/include/rdma/rdma_cma.h');

export const AS_ROOT = process.getuid() === 0 ? {} : { skip: 'needs a second user' };

const built = new Map();

/** The command for a scenario of one of the programs in test/programs. */
export function scenario(program, ...words) {
  if (!built.has(program))
    built.set(program, compile(`test/programs/${program}.c`, '-libverbs', '-lrdmacm', '-pthread'));
  return [built.get(program), ...words];
}

/** The fields of /proc/PID/stat behind the command's name, or nothing once the process has ended. */
export function statusOf(pid) {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
    return fields[0] === 'Z' ? undefined : fields;
  } catch {
    return undefined;
  }
}

export const untilEnded = (pid) => until(`the end of process ${pid}`, () => !statusOf(pid));

export const untilEmpty = (side) =>
  until('a NIC without objects', async () => {
    const report = await statOf(side);
    return Object.values(report.objects).every((count) => count === 0) && report;
  });

/** Another program on UDP 4791. */
export async function holdRocePort(address, place = HERE) {
  const script = "require('dgram').createSocket('udp4').bind(4791, process.argv[1], () => console.log('bound'))";
  const holder = start(place.wrap([process.execPath, '-e', script, address]));
  await holder.printed(/bound/);
  return holder;
}

export const freshSide = (more = {}) => ({ address: freshAddress(), seconds: 60, ...more });

/** For a suite whose tests mostly wait for processes to start. With more at once, spinning programs starve each other. */
export const TWO_AT_ONCE = { concurrency: 2 };
