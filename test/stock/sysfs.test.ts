import assert from 'node:assert/strict';
import { readdirSync, readFileSync, readlinkSync, realpathSync } from 'node:fs';
import { describe, test } from 'node:test';
import { holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { asUser, newNetwork } from '../support/places.js';
import { freshAddress, succeed, until, VERBWIRE } from '../support/processes.js';
import { compile, NAMESPACES, needs } from '../support/tools.js';
import { freshSide, TWO_AT_ONCE } from './support.js';

const CLASS = '/sys/class/infiniband';
const FUNCTION = '/sys/devices/pci7677:00/7677:00:00.0';
const PORT = `${CLASS}/mlx5_0/ports/1`;

const linesOf = (text) => text.trimEnd().split('\n');

async function shell(side, script, ...words) {
  const { stdout, stderr } = await succeedOn(side, 'sh', '-ec', script, ...words);
  assert.equal(stderr, '');
  return linesOf(stdout);
}

/** A script that makes a connection of the NIC to itself, with one read, one write and some sends for each round. */
const pings = (address, rounds) => `rping -s -a ${address} -C ${rounds} >/dev/null 2>&1 &
  until rping -c -a ${address} -C ${rounds} >/dev/null 2>&1; do :; done; wait`;

describe('the paths of /sys', TWO_AT_ONCE, () => {
  const side = freshSide({ adapter: 'mlx5', place: asUser() });

  test('resolve to folders that exist, for every adapter', needs('/usr/bin/python3'), async () => {
    const python = 'import os, sys; print(*map(os.path.realpath, sys.argv[1:]), sep="\\n")';
    const script = `set -- ${CLASS}/* ${CLASS}/*/device ${CLASS}/*/device/driver
      realpath -e "$@"; readlink -f "$@"; /usr/bin/python3 -c '${python}' "$@"
      for folder; do cd $folder; /bin/pwd; done; ls -d $(realpath "$@") >/dev/null`;
    const expected = {
      rxe: [
        '/sys/devices/virtual/infiniband/rxe0',
        '/sys/devices/platform/rdma_rxe.0',
        '/sys/bus/platform/drivers/rdma_rxe',
      ],
      mlx5: [`${FUNCTION}/infiniband/mlx5_0`, FUNCTION, '/sys/bus/pci/drivers/mlx5_core'],
      mana: [`${FUNCTION}/infiniband/mana_0`, FUNCTION, '/sys/bus/pci/drivers/mana'],
    };
    for (const [adapter, paths] of Object.entries(expected))
      assert.deepEqual(await shell({ ...side, adapter }, script), Array(4).fill(paths).flat());
  });

  test(
    'lead hwloc, lspci and the walk of NCCL to each of two cards',
    needs('lstopo-no-graphics', 'lspci'),
    async () => {
      const script = `lstopo-no-graphics | grep -B1 mlx5_; lspci -nvv -d 15b3: 2>/dev/null | grep -e ^7677 -e LnkSta: -e driver
      cd -P /sys/class/pci_bus/7677:01/../../7677:01:00.0; cat class vendor max_link_speed max_link_width numa_node
      ls infiniband infiniband_verbs net`;
      const shown = await shell({ ...side, address: [freshAddress(), freshAddress()] }, script);
      const text = shown.map((line) => line.trim()).join(' ');
      for (const n of [0, 1]) {
        assert.ok(text.includes(`PCI 7677:0${n}:00.0 (Ethernet) OpenFabrics "mlx5_${n}"`), text);
        assert.ok(
          text.includes(
            `7677:0${n}:00.0 0200: 15b3:1017 LnkSta:\tSpeed 8GT/s, Width x16 Kernel driver in use: mlx5_core`,
          ),
          text,
        );
      }
      assert.match(
        text,
        /0x020000 0x15b3 8.0 GT\/s PCIe 16 -1 infiniband: mlx5_1 +infiniband_verbs: uverbs2 +net: lo$/,
      );
    },
  );

  test('lead from an interface to its card, as ibdev2netdev goes', async () => {
    const script = `cd /sys/class; ls net/lo/device/infiniband; ls net/lo | grep -x -e device -e mtu; cat net/lo/ifindex
      for card in infiniband/*; do if cmp -s $card/device/resource net/lo/device/resource; then echo $card; fi; done`;
    const shown = await shell({ ...side, address: [freshAddress(), freshAddress()] }, script);
    assert.deepEqual(shown, ['mlx5_0', 'device', 'mtu', '1', 'infiniband/mlx5_0']);
  });

  test("are found by find and by Node, and the host's stay", async () => {
    const node = `console.log(fs.realpathSync('${CLASS}/mlx5_0/device'), fs.statSync('/dev/infiniband/rdma_cm').isCharacterDevice())`;
    const script = `find /sys/class /sys/devices/pci* -name mlx5_0 -o -name lo; ls /dev | grep -x -e null -e infiniband; "$0" -e "${node}"`;
    assert.deepEqual((await shell(side, script, process.execPath)).sort(), [
      `${CLASS}/mlx5_0`,
      '/sys/class/net/lo',
      `${FUNCTION} true`,
      `${FUNCTION}/infiniband/mlx5_0`,
      `${FUNCTION}/net/lo`,
      'infiniband',
      'null',
    ]);
  });

  test('do not mislead a program that walks the temporary folder', needs('perl'), async () => {
    const walk = 'use File::Find; find(sub { print "$File::Find::name\\n" }, @ARGV)';
    const script = `cd $VERBWIRE_ROOT; find . | wc -l; perl -e '${walk}' . | wc -l; env -u LD_PRELOAD busybox find . | wc -l`;
    assert.equal(new Set(await shell(side, script)).size, 1);
  });

  for (const flags of [[], ['-D_FILE_OFFSET_BITS=64', '-D_FORTIFY_SOURCE=2']]) {
    test(`are the same to each function of libc ${flags.join(' ')}`, async () => {
      const [program, glob] = ['paths', 'glob'].map((name) => compile(`test/programs/${name}.c`, ...flags));
      const denied = ['write Permission denied'];
      const device = (kind, link, path) => [
        `stat ${kind}`,
        `lstat ${link ? 'link' : kind}`,
        'access yes',
        `readlink ${link ?? 'Invalid argument'}`,
        `realpath ${path}`,
        `statfs ${path.startsWith('/sys') ? 'sysfs' : 'other'}`,
      ];
      const link = device(
        'folder',
        '../../devices/pci7677:00/7677:00:00.0/infiniband/mlx5_0',
        `${FUNCTION}/infiniband/mlx5_0`,
      );
      const absent = ['stat', 'lstat', 'access', 'readlink', 'realpath', 'statfs'].map(
        (call) => `${call} No such file or directory`,
      );
      const cases = [
        [`inspect / ${CLASS}/mlx5_0`, link],
        ['inspect / //sys/./class//infiniband/mlx5_0', link],
        ['inspect / sys/class/infiniband/mlx5_0', link],
        ['inspect /sys/class infiniband/mlx5_0', link],
        ['inspect /sys/class/net ../infiniband/mlx5_0', link],
        [`inspect /usr ..${CLASS}/mlx5_0/device/infiniband/mlx5_0/subsystem/mlx5_0`, link],
        [`inspect ${CLASS} mlx5_0/`, device('folder', undefined, `${FUNCTION}/infiniband/mlx5_0`)],
        [
          `inspect ${CLASS} ../net/lo`,
          device('folder', readlinkSync('/sys/class/net/lo'), realpathSync('/sys/class/net/lo')),
        ],
        ['inspect /dev infiniband/uverbs1', device('device', undefined, '/dev/infiniband/uverbs1')],
        ['inspect /sys/class infiniband/mlx5_1', absent],
        ['show /sys/class infiniband/mlx5_0/ports/1/state', ['read 4: ACTIVE', ...denied]],
        [`show ${PORT} ../../device/vendor`, ['read 0x15b3', ...denied]],
      ];
      const outputs = (await shell(side, cases.map(([words]) => `$0 ${words}`).join('; echo -; '), program)).join('\n');
      for (const [index, output] of outputs.split('\n-\n').entries())
        assert.deepEqual([...new Set(linesOf(output))], cases[index][1], cases[index][0]);

      const script = `$0 list /sys class; $0 traverse / ${CLASS}/mlx5_0/ports/1/pkeys/; $0 traverse /sys /sys/class/misc
        $1 '/sys/c*/infiniband/*' '${CLASS}/*/ports/*/state' '/dev/nul?'`;
      const lines = await shell(side, script, program, glob);
      const said = (call) =>
        lines.filter((line) => line.startsWith(`${call} `)).map((line) => line.slice(call.length + 1));
      const classes = [
        ...new Set(['.', '..', ...readdirSync('/sys/class'), 'infiniband', 'infiniband_verbs', 'misc', 'pci_bus']),
      ];
      for (const call of ['scandir', 'scandirat', 'readdir', 'rewinddir', 'fdopendir', 'glob'])
        assert.deepEqual(said(call).sort(), classes.sort(), call);
      const misc = [...readdirSync('/sys/class/misc'), 'rdma_cm'].map((name) => `1 ${name} /sys/class/misc/${name}`);
      for (const call of ['nftw', 'fts']) {
        const visited = said(call).filter((line) => !line.startsWith('0 '));
        assert.deepEqual(visited.sort(), [`1 0 ${PORT}/pkeys/0`, ...misc].sort(), call);
        assert.equal(said(call).length, visited.length + 2, call);
      }
      assert.deepEqual(lines.slice(-3), [`${CLASS}/mlx5_0/`, `${PORT}/state`, '/dev/null']);
    });
  }
});

describe('the files of a port', TWO_AT_ONCE, () => {
  const STATES = `cd ${CLASS}/*/ports/1; cat state phys_state rate; ibstat | grep -i -o 'state: .*'; ibv_devinfo | grep -o 'PORT_[A-Z]*'`;
  const UP = ['4: ACTIVE', '5: LinkUp', '40 Gb/sec (4X QDR)', 'State: Active', 'state: LinkUp', 'PORT_ACTIVE'];
  const DOWN = ['1: DOWN', '3: Disabled', '40 Gb/sec (4X QDR)', 'State: Down', 'state: Disabled', 'PORT_DOWN'];

  test('show a link-down to its own run alone, and on the disk too', needs('ibstat', 'ibv_devinfo'), async () => {
    const side = freshSide({ place: asUser() });
    const script = `${STATES}; cat hw_counters/link_downed; echo $VERBWIRE_ROOT; cat`;
    const down = startOn({ ...side, fault: 'link-down' }, ['sh', '-ec', script], { input: null });
    const [root] = await down.printed(/^\/.*(?=\n)/m);
    assert.deepEqual(linesOf(down.stdout), [...DOWN, '1', root]);
    const onDisk = () => readFileSync(`${root}${CLASS}/rxe0/ports/1/state`, 'utf8');
    assert.equal(onDisk(), '1: DOWN\n');
    assert.deepEqual(await shell(side, STATES), UP);
    const release = await holdNic(side);
    down.child.stdin.end();
    await down.succeeded();
    await until('a port that is up', () => onDisk() === '4: ACTIVE\n');
    assert.deepEqual(await shell(side, `${STATES}; cat hw_counters/link_downed; echo $VERBWIRE_ROOT`), [
      ...UP,
      '0',
      root,
    ]);
    release();
  });

  test('follow the interface', needs(NAMESPACES, 'ibstat', 'ibv_devinfo'), async () => {
    const place = await newNetwork();
    await shell(
      { place },
      'ip link add v0 type veth peer name v1; ip address add 10.9.0.1/24 dev v0; ip link set v0 up; ip link set v1 up',
    );
    const script = `ip link set v0 down; ${STATES}; ip link set v0 name v2; ip link set v2 up; ${STATES}; cat gids/3 gid_attrs/*/3; ls ../../device/net
      ip address flush dev v2; cat gids/3; ls gid_attrs/types
      cd /; ip link delete v2; while [ -e ${CLASS}/mlx5_0 ]; do :; done; ls ${CLASS} /dev/infiniband`;
    assert.deepEqual(await shell({ place, address: '10.9.0.1', adapter: 'mlx5' }, script), [
      ...DOWN,
      ...UP,
      ...['0000:0000:0000:0000:0000:ffff:0a09:0001', 'v2', 'RoCE v2', 'v2', Array(8).fill('0000').join(':'), '0'],
      ...['/dev/infiniband:', 'rdma_cm', '', `${CLASS}:`],
    ]);
  });

  for (const adapter of ['rxe', 'mlx5']) {
    test(`count the traffic of ${adapter}`, needs('rping'), async () => {
      const side = freshSide({ adapter });
      const release = await holdNic(side);
      const lines = await shell(side, `${pings(side.address, 10)}; cd ${CLASS}/*/ports/1; grep -r . *counters`);
      const read = Object.fromEntries(
        lines.map((line) => line.split(/[/:]/).slice(1)).map(([name, text]) => [name, Number(text)]),
      );
      const { counters } = await statOf(side);
      const expected =
        adapter === 'rxe'
          ? { sent_pkts: counters.sent_pkts, rcvd_pkts: counters.rcvd_pkts, rdma_recvs: 40, retry_exceeded_err: 0 }
          : {
              rx_read_requests: 10,
              rx_write_requests: 10,
              rx_atomic_requests: 0,
              multicast_rcv_packets: 0,
              port_xmit_data: counters.sent_bytes >> 2,
              unicast_rcv_packets: counters.rcvd_pkts,
            };
      assert.deepEqual(read, { ...read, ...expected });
      release();
    });
  }

  test('give a new value to a monitor that keeps one open', needs('rping'), async () => {
    const side = freshSide({ adapter: 'mlx5', place: asUser() });
    const command = [
      compile('test/programs/paths.c'),
      'monitor',
      `${PORT}/hw_counters/rx_read_requests`,
      pings(side.address, 4),
    ];
    assert.deepEqual(linesOf((await succeedOn(side, ...command)).stdout), [
      'first 4',
      'pread 8',
      'lseek 12',
      'rewind 16',
    ]);
  });

  test('reach a static program in a cluster', needs(NAMESPACES, 'rping', '/bin/busybox'), async () => {
    const watch = `ls /sys/class/net/*/device/infiniband
      until grep -x 3 ${PORT}/hw_counters/rx_read_requests; do sleep 0.1; done`;
    const script = `${pings('host1', 3)}; busybox sh -c '${watch}'`;
    const command = [...VERBWIRE, 'cluster', '--hosts', '2', '--adapter', 'mlx5', '--', 'sh', '-ec', script];
    assert.deepEqual(linesOf((await succeed(command, { seconds: 60 })).stdout), ['mlx5_0', '3']);
  });
});
