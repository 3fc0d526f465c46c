// Today's names, so that each is added on purpose and has its manual. released.test.ts guards what is released.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { succeed, VERBWIRE } from '../support/processes.js';
import { inProject } from '../support/tools.js';

const EXPORTS = {
  '.': {
    manual: 'api',
    values: `CompletionBatch CompletionError ConnectionError GRH_BYTES MULTICAST_QPN RemoteRange VerbsError connect
      listen open`,
    types: `Address AddressHandle Completion CompletionKind CompletionQueue CompletionStatus ConnectOptions Connection
      ConnectionErrorCode ConnectionRequest ConnectionStream CounterValues CqOptions CqWaitOptions DatagramRequest
      Destination Device DeviceEvent DeviceLimits Endpoint ErrorCode EventType Fault Faults Feature IndirectKey IndirectKeyOptions
      IndirectPart ListenOptions Listener Local MemoryWindow Mtu OpenOptions PathOptions PortAttributes
      ProtectionDomain QpCapacity QpOptions QpSettings QpState QpType RcConnectOptions RcQp RcRequest ReceiveRequest
      Region RegionAccess RegionOptions Remote RemoteAccess RemoteJson Resource SendOptions SharedReceiveQueue Slice
      Source SrqOptions UcConnectOptions UcQp UcRequest UdQp WaitOptions WindowAccess WriteOptions
      AtomicWriteRequest BindRequest CompareAndSwapRequest FenceOption FetchAndAddRequest InvalidateRequest Part
      PrivateData ProviderName QpOfType QueuePair ReadRequest Registered SendRequest WriteRequest
      Finding FindingCall FindingKind SourceFrame`,
  },
  './direct': {
    manual: 'direct',
    values: 'PacketFlag SendEntryBuilder openReceiver takeSendQueue traceFrame',
    types: 'Frame Receiver ReceiverOptions SendEntry SendQueueMemory',
  },
  './testing': {
    manual: 'testing',
    values: 'Simulator Skip checkBytes checkPattern fillPattern openFixture openPair skippable startCluster startNic',
    types: `Devices Expected Fixture FixtureOptions Memory OpenPair Pair PairOptions SettingsOfType Side SimulatedOptions
      Cluster Host Program ProgramOptions ProgramResult StartClusterOptions StartNicOptions StartedNic`,
  },
};

const SETTINGS = '--link --fault --seed --capture --strict --explain';
const VERDICT = '--summary --expect --sanitize --suppress --suppressions';
const OF_A_RUN = `--address --netdev ${SETTINGS}`;
const COMMANDS = {
  run: `${OF_A_RUN} --adapter --replay --tap ${VERDICT}`,
  cluster: `${SETTINGS} --adapter --replay ${VERDICT} --hosts --nics`,
  sweep: `${OF_A_RUN} --adapter --replay --tap ${VERDICT} --hosts --nics --json --junit --jobs --timeout`,
  fault: '',
  ...Object.fromEntries(['add', 'remove', 'clear', 'list'].map((name) => [`fault ${name}`, '--run --json'])),
  bench: '--seconds --json',
  check: '--provider --device --thread --only --json',
  stat: '--address --netdev --watch --json',
  dump: '--address --netdev --json',
  report: '--out',
  devices: '--json',
  virtio: `${OF_A_RUN} --socket --max-mr-size --max-qp --max-cq --max-mr --max-pd --max-qp-rd-atom
    --max-qp-init-rd-atom --max-ah --max-srq`,
  doctor: '--address --netdev --json',
};

const read = (path) => readFileSync(inProject(path), 'utf8');
const words = (text) => (text.match(/[\w-]+/g) ?? []).sort();
const matches = (text, pattern) => words((text.match(pattern) ?? []).join(' '));
const missingFrom = (page, names) => {
  const known = new Set(words(read(`docs/${page}.md`)));
  return names.filter((name) => !known.has(name));
};
const helpOf = async (...command) => (await succeed([...VERBWIRE, ...command, '--help'])).stdout;

const { exports } = JSON.parse(read('package.json'));

test('the entry points', () => assert.deepEqual(Object.keys(exports), Object.keys(EXPORTS)));

for (const [path, { manual, values, types }] of Object.entries(EXPORTS)) {
  const name = `verbwire${path.slice(1)}`;
  test(`the exports of ${name}, each in its manual`, async () => {
    assert.deepEqual(Object.keys(await import(name)).sort(), words(values));
    const declarations = read(exports[path].types);
    assert.doesNotMatch(declarations, /^export (?!(type )?{)/m);
    const declared = matches(declarations, /(?<={)[^}]*/g).filter((word) => word !== 'type');
    assert.deepEqual(declared, words(`${values} ${types}`));
    assert.deepEqual(missingFrom(manual, declared), []);
  });
}

test('the commands', async () => {
  const names = Object.keys(COMMANDS).map((command) => command.split(' ')[0]);
  assert.deepEqual(matches(await helpOf(), /^ {2}\w+/gm), [...new Set(names), 'help'].sort());
});

for (const [command, flags] of Object.entries(COMMANDS)) {
  test(`the flags of ${command}, each in the index`, async () => {
    assert.deepEqual(matches(await helpOf(...command.split(' ')), /^ {2}--[\w-]+/gm), words(flags));
    assert.deepEqual(missingFrom('cli', words(`${command} ${flags}`)), []);
  });
}
