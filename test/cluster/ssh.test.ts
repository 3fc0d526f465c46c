import assert from 'node:assert/strict';
import { test } from 'node:test';
import { needsCluster, script } from './support.js';

/** Commands on host1, and what each prints. */
const CASES = [
  ['ssh host2 hostname', 'host2'],
  ['ssh host2 ssh host3 ssh host1 hostname', 'host1'],
  ['ssh 10.0.1.3 hostname', 'host3'],
  ['ssh host2 ssh localhost hostname', 'host2'],
  ['ssh me@HOST2 hostname', 'host2'],
  ['ssh ssh://me@host2:22 hostname', 'host2'],
  ['ssh -x -qT -p 22 -p22 -l me -i key -o BatchMode=yes -oA=b -o "C d" -F none host2 hostname', 'host2'],
  ['ssh host2 -x -o BatchMode=yes hostname', 'host2'],
  ['ssh -- host2 hostname', 'host2'],
  ['ssh host2 -- echo -n a -x; echo', 'a -x'],
  ['ssh host2 echo -n a; echo', 'a'],
  [`ssh host2 echo "'a  b'" 'c  d' '$(hostname)' \\; echo e`, 'a  b c d host2\ne'],
  ['echo hostname | ssh host2', 'host2'],
  ['head -c 3000000 /dev/zero | ssh host2 cat | wc -c', '3000000'],
  ['echo left | { ssh -n host2 cat; echo then; cat; }', 'then\nleft'],
  ['ssh host2 "echo error >&2" 2>&1 >/dev/null', 'error'],
  ['ssh host2 exit 7 || echo $?', '7'],
  ['ssh host2 no-such-program 2>/dev/null || echo $?', '127'],
  ['(cd /usr; ssh host2 pwd)', '/usr'],
  ['env -i $(command -v ssh) host2 ibv_devices | grep -c 0002$', '1'],
  // The orphan must not stay as a zombie.
  ['pid=$(ssh host2 "true & echo \\$!"); while kill -0 $pid 2>/dev/null; do sleep 0.01; done; echo gone', 'gone'],
  ['ssh -f host2 "read word <$PIPE; echo \\$word \\$(hostname)" | { echo go >$PIPE; cat; }', 'go host2'],
  [
    `ssh host2 "trap 'echo caught; exit 3' TERM; echo >$PIPE; while :; do sleep 0.01; done" &
    read _ <$PIPE; kill $!; wait $! || echo $?`,
    'caught\n3',
  ],
  ['ssh host4 true 2>&1 || echo $?', 'ssh: Could not resolve hostname host4: the cluster has no such host\n255'],
  ['ssh ../hosts/host2 true 2>/dev/null || echo $?', '255'],
  ['ssh 2>/dev/null || echo $?', '255'],
  ['ssh -Z host2 true 2>&1 || echo $?', 'ssh: unknown option -Z\n255'],
  ['ssh -L 1:host3:1 host2 2>/dev/null || echo $?', '255'],
];

test('ssh takes what people and launchers pass', needsCluster('ibv_devices'), async () => {
  const commands = CASES.map(([command]) => command).join('\necho ---\n');
  const { stdout } = await script('--hosts 3 --nics 2', `PIPE=$(mktemp -u); mkfifo $PIPE\n${commands}\nrm $PIPE`);
  const printed = stdout.split('---\n').map((text, index) => [CASES[index][0], text.trimEnd()]);
  assert.deepEqual(printed, CASES);
});
