import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkedTransfer, perftest, pingpong, rping } from '../support/pairs.js';
import { succeed, underRun } from '../support/processes.js';
import { inProject, NAMESPACES, needs, RDMA_CORE_65, WITH_PROGRAMS_OF_65 } from '../support/tools.js';

const [HOST, GUEST] = ['192.0.2.1', '192.0.2.2'];
const quoted = (words) => words.map((word) => `'${String(word).replaceAll("'", "'\\''")}'`).join(' ');

test("libmana talks to the kernel's Soft-RoCE", needs('qemu-system-x86_64', NAMESPACES, RDMA_CORE_65), async () => {
  const few = ['-n', 20, '-s', 8192];
  const pairs = [
    pingpong('rc', '-e'),
    checkedTransfer({ ops: 'send,send_imm,write,write_imm,read', sges: 3, iterations: 1, events: true, timeout: 18 }),
    ...['ib_send_bw', 'ib_write_bw', 'ib_read_bw'].map((program) => perftest(program, ...few)),
    rping(),
  ].map((pair, index) => ({ server: pair.server(7000 + index, GUEST), client: pair.client(7000 + index, GUEST) }));

  const guest = `${pairs.map(({ server }) => `${quoted(server)} & servers+=($!)`).join('\n')}
    until [ $(ss -Hltn | wc -l) -ge ${pairs.length - 1} ] && rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
    touch $SCRATCH/listening
    for server in "\${servers[@]}"; do wait $server || exit; done`;
  const clients = ['sh', '-ec', `${pairs.map(({ client }) => quoted(client)).join('\n')}\necho all passed`];
  const environment = Object.entries(WITH_PROGRAMS_OF_65).map(([name, value]) => `${name}=${value}`);
  const host = `until [ -e $SCRATCH/listening ]; do sleep 0.1; done
    ${quoted(underRun({ address: HOST, adapter: 'mana' }, 'env', ...environment, ...clients))}`;
  const { stdout } = await succeed([inProject('test/tools/rxe-guest'), '-t', 200, '-H', host, guest], { seconds: 400 });
  assert.match(stdout, /all passed/);
});
