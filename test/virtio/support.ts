import assert from 'node:assert/strict';
import { join } from 'node:path';
import { fetchSnapshot } from '../../dist/host/launcher/connection.js';
import { Gid } from '../../dist/model/gid.js';
import { freshAddress, start, until, VERBWIRE } from '../support/processes.js';
import { scratchFolder } from '../support/tools.js';

/** A `verbwire virtio` on a NIC of its own, unless an address is given. It ends with the test file. */
export async function startDevice(flags = [], { address = freshAddress(), name = 'rdma.sock' } = {}) {
  const socket = join(scratchFolder(), name);
  const program = start([...VERBWIRE, 'virtio', '--socket', socket, '--address', address, ...flags], { seconds: 600 });
  const [, qemuArguments] = await program.printed(/arguments:\n(.*class=.*?)\n/s);
  program.detach();
  const stat = () => fetchSnapshot(Gid.parse(address));
  const { pid } = await stat();
  return {
    address,
    socket,
    program,
    qemuArguments: qemuArguments.replaceAll('\\\n', ''),
    stat,
    daemonPid: pid,
    /** Waits until the NIC has no object left, and checks that its daemon has never been replaced. */
    async isEmptied() {
      await until('the objects to be freed', async () => {
        const snapshot = await stat();
        assert.equal(snapshot?.pid, pid, program.output);
        return Object.values(snapshot.objects).every((count) => count === 0) && snapshot.processes.length === 0;
      });
    },
  };
}

export function connectedPair(one, other) {
  const [a, b] = [one, other].map((device) => device.createPd().createQp({ type: 'rc', cq: device.createCq() }));
  a.connect(b.endpoint);
  b.connect(a.endpoint);
  return [a, b];
}

/** Connects a queue pair of the library to one of the raw driver's. */
export function connectToRaw(qp, side, { address }) {
  qp.connect({ gid: address, qpn: side.qpn, psn: 77, mtu: 1024 });
  return side.connect({ ...qp.endpoint, gid: Gid.parse(qp.endpoint.gid).bytes });
}
