import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { countersOf, holdNic, startOn } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, checkedTransferProgram, onCm, pingpong, rping } from '../support/pairs.js';
import { networkOf } from '../support/places.js';
import { freshPort, start, until } from '../support/processes.js';
import { inProject, NAMESPACES, needs, VERBS_HEADER } from '../support/tools.js';

/** The pingpongs listen on IPv4 only, so TCP always uses that. The GID says what RDMA uses. */
const ADDRESSES = {
  IPv4: { host: '192.0.2.1', guest: '192.0.2.2', guestGid: 1 },
  IPv6: { host: '2001:db8::1', guest: '2001:db8::2', guestGid: 2 },
};
const SHELL_PORT = 2000;

/** Each makes a pair for a GID index. */
const RELIABLE = {
  ibv_rc_pingpong: (gid) => pingpong('rc', '-g', gid, '-s', 10_000),
  'sends, writes, reads and atomics, with every byte compared': (gid) =>
    checkedTransfer({ gid, ops: ALL_OPERATIONS.rc, sizes: [1, 4097, 40_000], sges: 2, iterations: 1, timeout: 18 }),
  'rping -V': () => rping('-S', 5000),
};
const CASES = {
  IPv4: { ...RELIABLE, ibv_uc_pingpong: () => pingpong('uc'), ibv_ud_pingpong: () => pingpong('ud') },
  IPv6: RELIABLE,
};

const TOOLS = needs(NAMESPACES, 'qemu-system-x86_64', 'busybox', 'cpio', 'depmod', 'rdma', 'rping', VERBS_HEADER);

describe("against Linux's Soft-RoCE in a guest", TOOLS, () => {
  const machine = { program: undefined, place: undefined };

  const inGuest = (script) =>
    start(machine.place.wrap(['busybox', 'nc', ADDRESSES.IPv4.guest, SHELL_PORT]), {
      input: `exec 2>&1; ${script}; echo "status $?"; exit\n`,
    });

  before(async () => {
    checkedTransferProgram();
    const onHost = 'read pid rest </proc/self/stat; echo "host $pid"; cat';
    const guestShell = `mkfifo /run/end; busybox nc -ll -p ${SHELL_PORT} -e /bin/sh & read line </run/end`;
    machine.program = start([inProject('test/tools/rxe-guest'), '-t', 600, '-H', onHost, guestShell], {
      input: null,
      seconds: 610,
    });
    machine.place = networkOf((await machine.program.printed(/host (\d+)/, 300))[1]);
    await until('a shell in the guest', async () => (await inGuest('true').ended).stdout === 'status 0\n');
    await Promise.all(Object.values(ADDRESSES).map(({ host }) => holdNic({ address: host, place: machine.place })));
  });

  after(async () => {
    const last = inGuest('echo ending; echo >/run/end');
    await last.printed(/ending/);
    machine.program.child.stdin.end();
    await machine.program.succeeded();
    last.kill();
  });

  async function withKernelAsServer(pairFor, side, { guest, guestGid }) {
    const [pair, port] = [pairFor(guestGid), freshPort()];
    const listens =
      pair.ready === onCm
        ? 'rdma resource show cm_id | grep -q LISTEN'
        : `grep -qi ':${port.toString(16)} 0*:0000 0A' /proc/net/tcp*`;
    const kernel = inGuest(
      `${pair.server(port, guest).join(' ')} & until ${listens}; do sleep 0.1; done; echo listening; wait $!`,
    );
    await kernel.printed(/listening/);
    return { kernel, ours: startOn(side, pairFor(1).client(port, pair.ready === onCm ? guest : ADDRESSES.IPv4.guest)) };
  }

  async function withKernelAsClient(pairFor, side, { host, guestGid }) {
    const [pair, port] = [pairFor(1), freshPort()];
    const ours = startOn(side, pair.server(port, host));
    await pair.ready(ours, port, side);
    const client = pairFor(guestGid).client(port, pair.ready === onCm ? host : ADDRESSES.IPv4.host);
    return { ours, kernel: inGuest(client.join(' ')) };
  }

  for (const [family, addresses] of Object.entries(ADDRESSES)) {
    for (const [name, pairFor] of Object.entries(CASES[family])) {
      for (const [role, begin] of Object.entries({ server: withKernelAsServer, client: withKernelAsClient })) {
        test(`${name}, over ${family}, with the kernel as the ${role}`, async () => {
          const { ours, kernel } = await begin(
            pairFor,
            { address: addresses.host, place: machine.place, seconds: 60 },
            addresses,
          );
          await ours.succeeded();
          assert.match((await kernel.ended).stdout, /status 0\n$/);
        });
      }
    }

    test(`no ${family} packet of the kernel's was refused`, async () => {
      const counters = await countersOf({ address: addresses.host, place: machine.place });
      assert.ok(counters.wire_rcvd_pkts > 500);
      assert.deepEqual([counters.icrc_err, counters.malformed_pkts, counters.rcvd_seq_err], [0, 0, 0]);
    });
  }
});
