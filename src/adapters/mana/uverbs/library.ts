import type { Client, Launcher } from '../../../host/call.js';
import { readProc } from '../../../os/proc.js';

/** The release whose libmana the device follows. Earlier ones differ in their queues, or have no RC at all. */
const NEEDED_RELEASE = 65;

const warned = new WeakSet<Launcher>();

/** The provider tells the device no version, but its file's name has rdma-core's. */
function releaseIn(pid: number): number | undefined {
  const name = /\/libmana\.so\.\d+\.\d+\.(\d+)/.exec(readProc(`${pid}/maps`));
  return name ? Number(name[1]) : undefined;
}

/** An old provider opens the device, and then fails to make queues with no message. */
export function warnOfOldLibrary({ pid, launcher }: Client): void {
  const release = releaseIn(pid);
  if (release === undefined || release >= NEEDED_RELEASE || !launcher || warned.has(launcher)) return;
  warned.add(launcher);
  const text =
    `the program has loaded libmana of rdma-core ${release}, and the mana adapter needs ${NEEDED_RELEASE} or later. ` +
    `Install one (micromamba create --prefix DIR -c conda-forge rdma-core=${NEEDED_RELEASE}) and set LD_LIBRARY_PATH=DIR/lib`;
  launcher.tell({ type: 'warning', text });
}
