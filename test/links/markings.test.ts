import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { inNamespace, succeed } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';
import { dissect } from '../support/tshark.js';

const IPV4 = { from: '127.0.0.2', to: '127.0.0.3', plain: '0 40', marked: 'fc 5' };
const IPV6 = { from: 'fd00::2', to: 'fd00::3', plain: '60000000 40', marked: '6fcabcde 5' };
const SET_UP = 'for host in 2 3; do ip address add fd00::$host dev lo nodad; done; exec "$@"';

async function check({ from, to, plain, marked }, options, way) {
  const script = [process.execPath, inProject('test/links/markings.js'), from, to, JSON.stringify(options)];
  const { stdout } = await succeed(inNamespace('sh', '-c', SET_UP, 'sh', ...script));
  assert.deepEqual(stdout.trim().split('\n'), [plain, marked, plain, way]);
}

const FAULTS = ['delay=1ms'];

for (const [name, ends, options, way] of [
  ['within a NIC', { ...IPV6, to: IPV6.from }, {}, 'no ring'],
  ['on shared memory', IPV6, {}, 'shared memory'],
  ['on shared memory, through faults', IPV4, { faults: FAULTS }, 'shared memory'],
  ['on UDP over IPv4', IPV4, { link: 'udp' }, 'no ring'],
  ['on UDP over IPv6, through faults', IPV6, { link: 'udp', faults: FAULTS }, 'no ring'],
]) {
  test(`a datagram's GRH has its traffic class, flow label and hop limit ${name}`, needs(NAMESPACES, 'ip'), () =>
    check(ends, options, way),
  );
}

test("so has the receiver's capture", needs(NAMESPACES, 'ip', 'tshark'), async () => {
  const capture = join(scratchFolder(), 'marked.pcapng');
  await check(IPV4, { link: 'udp', capture }, 'no ring');
  assert.deepEqual(await dissect(capture, 'ip.dsfield != 0', 'ip.dsfield', 'ip.ttl'), [['0xfc', '5']]);
});
