import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';
import { countDuring, countersOf, holdNic, startOn } from '../support/nic.js';
import { onCm, perftest, rping, runPair, ucxPerftest } from '../support/pairs.js';
import { newHosts } from '../support/places.js';
import { NAMESPACES, needs, RDMA_CORE_65, WITH_PROGRAMS_OF_65 } from '../support/tools.js';
import { TWO_AT_ONCE } from './support.js';

const UDADDY_PORT = 7174;

const onPort = (program, ...flags) => ({
  server: (port) => [program, '-p', port, ...flags],
  client: (port, host) => [program, '-p', port, '-s', host, ...flags],
  ready: onCm,
});

function fabric(endpoint, ...settings) {
  const common = ['env', ...settings, 'fi_pingpong', '-p', 'verbs', '-e', endpoint, '-c', '-I', 20, '-S', 1000];
  return { server: (port) => [...common, '-B', port], client: (port, host) => [...common, '-P', port, host] };
}

function fio(verb) {
  const common = (port) => [
    'fio',
    '--thread',
    '--name=job',
    '--ioengine=rdma',
    `--port=${port}`,
    '--bs=64k',
    '--size=1m',
  ];
  return {
    // fio never retries a send that finds no receive, so all of them must be posted at once.
    server: (port) => [...common(port), '--rw=read', '--iodepth=16'],
    client: (port, host) => [...common(port), '--rw=write', `--hostname=${host}`, `--verb=${verb}`],
    ready: onCm,
  };
}

/** Each with the bytes that must at least cross the wire. */
const LIBRDMACM_PROGRAMS = {
  'rping -V': [rping('-S', 5000), 10 * 5000],
  'rping -V on queue pairs of its own': [rping('-q'), 10 * 64],
  'rdma_server and rdma_client': [
    { server: (port) => ['rdma_server', '-p', port], client: onPort('rdma_client').client, ready: onCm },
    2 * 16,
  ],
  ucmatose: [onPort('ucmatose', '-c', 8, '-m'), 8 * 10 * 100],
  udaddy: [
    {
      server: () => ['udaddy', '-c', 2],
      client: (_, host) => ['udaddy', '-c', 2, '-s', host],
      ready: (server, _, side) => onCm(server, UDADDY_PORT, side),
    },
    2 * 10 * 100,
  ],
};

const OTHER_PROGRAMS = {
  'ib_send_bw -R': [perftest('ib_send_bw', '-R'), 200 * 65_536],
  'ib_write_bw -R': [perftest('ib_write_bw', '-R', '-s', 8192), 200 * 8192],
  'ib_read_lat -R': [perftest('ib_read_lat', '-R'), 200 * 2],
  'ucx_perftest on rc_verbs': [
    ucxPerftest('-t', 'put_bw', '-D', 'zcopy', '-s', 9000, '-x', 'rc_verbs', '-d', 'rxe0:1'),
    200 * 9000,
  ],
  'ucx_perftest on ud_verbs': [
    ucxPerftest('-t', 'am_bw', '-D', 'bcopy', '-s', 900, '-x', 'ud_verbs', '-d', 'rxe0:1'),
    200 * 900,
  ],
  'fi_pingpong, connected': [fabric('msg'), 20 * 1000],
  // Without a shared receive queue, libfabric can post to an endpoint that it has freed: see docs/run.md.
  'fi_pingpong, reliable datagrams': [fabric('rdm', 'FI_OFI_RXM_USE_SRX=1'), 20 * 1000],
  'fi_pingpong, datagrams': [fabric('dgram'), 20 * 1000],
  'fio, writing': [fio('write'), 1 << 20],
  'fio, sending': [fio('send'), 1 << 20],
};

/** One program at a time, on hosts of their own, so that the server's counters show what each has moved. */
function describeCrossings(title, programs, tools, more) {
  describe(title, { ...tools, concurrency: 1 }, () => {
    let hosts = [];
    before(async () => {
      hosts = await newHosts(2);
      await Promise.all(hosts.map(holdNic));
    });

    let counted = { sent_bytes: 0, rcvd_bytes: 0, wire_rcvd_pkts: 0 };
    for (const [name, [pair, bytes]] of Object.entries(programs)) {
      test(name, async () => {
        await runPair(pair, ...hosts.map((host) => ({ ...host, seconds: 60, ...more })));
        const earlier = counted;
        counted = await countersOf(hosts[0]);
        const rise = (counter) => counted[counter] - earlier[counter];
        assert.ok(rise('sent_bytes') + rise('rcvd_bytes') >= bytes && rise('wire_rcvd_pkts') > 0);
      });
    }
  });
}

describe('between two hosts', { ...needs(NAMESPACES, 'rping'), ...TWO_AT_ONCE }, () => {
  const others = needs('ib_send_bw', 'ucx_perftest', 'fi_pingpong', 'fio');
  describeCrossings('other programs', OTHER_PROGRAMS, others);
  describeCrossings('those give the sanitizer no finding', OTHER_PROGRAMS, others, { sanitize: true });
  describeCrossings("librdmacm's programs", LIBRDMACM_PROGRAMS);
  describeCrossings('those of rdma-core 65', LIBRDMACM_PROGRAMS, needs(RDMA_CORE_65), { env: WITH_PROGRAMS_OF_65 });

  test('rping -V over IPv6, to a wildcard listener', async () => {
    const hosts = await newHosts(2);
    const pair = { ...rping(), server: (port) => rping().server(port, '::') };
    await runPair(pair, ...hosts.map(({ address6, place }) => ({ address: address6, place })));
  });

  test('mckey', async () => {
    const hosts = await newHosts(2);
    const mckey = (host, ...flags) =>
      startOn({ ...host, seconds: 30 }, ['mckey', '-m', '239.1.2.3', '-b', host.address, ...flags]);
    const [received] = await countDuring(hosts, async () => {
      const receiver = mckey(hosts[0]);
      await mckey(hosts[1], '-s').succeeded();
      await receiver.succeeded();
    });
    assert.ok(received.rdma_recvs >= 10 && received.wire_rcvd_pkts >= 10);
  });
});
