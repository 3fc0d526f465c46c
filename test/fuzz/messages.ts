/** Text and greetings: fault rules, the daemon's control messages with their files, and a shared-memory link's greeting. */

import assert from 'node:assert/strict';
import { openSync, readFileSync, writeSync } from 'node:fs';
import { socketNameFor, VERSION } from '../../dist/host/control.js';
import { PROTOCOL_VERSION, REQUEST } from '../../dist/host/shim-protocol.js';
import { RING_BYTES } from '../../dist/links/rings.js';
import { VerbsError } from '../../dist/model/errors.js';
import { parseFaults } from '../../dist/nic/faults/rules.js';
import { isSuppressed, parseSuppressions, rulesInFile } from '../../dist/nic/sanitizer/suppressions.js';
import { closeAll, LocalSocket } from '../../dist/os/local-socket.js';
import { createMemoryFile, SharedMemory } from '../../dist/os/memory.js';
import { inProject } from '../support/tools.js';
import { awaitMessage } from './client.js';
import { connectAsNic, FUZZED, PEER } from './episodes.js';
import { mutatedRule, RULES } from './rules.js';

export function ruleEpisode(dice, tally) {
  for (let left = 500; left > 0; left--) {
    const text = mutatedRule(dice);
    tally.add('rules');
    try {
      const [rule] = parseFaults([text]);
      assert.ok(rule.chance >= 0 && rule.chance <= 1 && !Object.values(rule).some(Number.isNaN), text);
      tally.add('rules taken');
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      assert.doesNotMatch(error.message, /undefined|NaN|\n/);
    }
  }
}

const SUPPRESSIONS = ['stale-region', '*:libucp.so', 'buffer-changed:*send*', ' Read_Depth : a::b(int) # why'];
const SPLICED = ['', '*', '***', ':', '#', '\r\n', '\0', '\ufeff', '(', '\\', '.', '*a'.repeat(400), 'x'.repeat(2000)];
const FRAME = { module: '/lib/libucp.so.0', offset: 1, function: `${'a'.repeat(4000)}_send` };

export function suppressionEpisode(dice, tally) {
  for (let left = 500; left > 0; left--) {
    const rule = dice.pick(SUPPRESSIONS);
    const at = dice.below(rule.length + 1);
    const text = rule.slice(0, at) + dice.pick(SPLICED) + rule.slice(at + dice.below(3));
    tally.add('suppressions');
    try {
      const rules = parseSuppressions(dice.chance(0.5) ? [text] : rulesInFile(text));
      const isTaken = isSuppressed({ kind: 'buffer-changed', stack: [FRAME], related: [] }, rules);
      assert.ok(!isTaken || rules.some(({ kind }) => kind === '*' || kind === 'buffer-changed'), text);
      tally.add(isTaken ? 'findings suppressed' : 'findings kept');
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      assert.doesNotMatch(error.message, /undefined|NaN|\n/);
    }
  }
}

const ODD = [
  null,
  true,
  -1,
  0.5,
  1e99,
  '',
  '../x',
  '__proto__',
  'mlx5',
  'run',
  [],
  [null],
  {},
  { length: 1e9 },
  undefined,
];
const CAPTURE = readFileSync(inProject('test/captures/rc-send-v4.pcap'));

function fileWith(bytes) {
  const fd = createMemoryFile('fuzzed');
  writeSync(fd, bytes, 0, bytes.length, 0);
  return fd;
}

function someFile(dice) {
  if (dice.chance(0.2)) return openSync(dice.pick(['/dev/null', '/']), 'r');
  if (dice.chance(0.3)) return SharedMemory.create('fuzzed', dice.pick([0, 4096, RING_BYTES, RING_BYTES])).fd;
  const capture = Buffer.from(CAPTURE);
  dice.mutate(capture.subarray(0, 120));
  return fileWith(capture);
}

function mutatedRequest(dice, type, run) {
  const settings = { maxQp: 4, maxCq: 4 };
  const files = [dice.pick(['capture', 'replay', 'tap', 'socket'])];
  const faults = [dice.chance(0.5) ? mutatedRule(dice) : dice.pick(RULES)];
  const request = {
    type,
    version: VERSION,
    adapter: type === 'attach' ? 'virtio' : 'mlx5',
    link: 'udp',
    faults,
    seed: 1,
    explain: true,
    settings,
    files,
    run,
    command: dice.pick([{ type: 'add', rules: faults }, { type: 'remove', ids: [1] }, { type: 'clear' }]),
  };
  if (dice.chance(0.3)) request.command[dice.pick(['type', 'rules', 'ids'])] = dice.pick(ODD);
  if (dice.chance(0.7)) request[dice.pick(Object.keys(request))] = dice.pick(ODD);
  const text = Buffer.from(JSON.stringify(request));
  return dice.chance(0.1) ? dice.mutate(text) : text;
}

function sendWithFiles(dice, socket, data) {
  const fds = Array.from({ length: dice.pick([0, 1, 1, 1, 2, 8]) }, () => someFile(dice));
  socket.send(data, fds);
  closeAll(fds);
}

/** The daemon must go on answering on the same connection. */
function talkControl(dice, tally, run) {
  const socket = LocalSocket.connect(socketNameFor(FUZZED));
  socket.send(Buffer.from(JSON.stringify({ version: VERSION })));
  for (const type of ['run', dice.pick(['run', 'attach', 'stat', 'dump', 'runs']), 'fault', 'end']) {
    sendWithFiles(dice, socket, mutatedRequest(dice, type, run));
    tally.add('control messages');
  }
  socket.send(Buffer.from(JSON.stringify({ type: 'stat', version: VERSION })));
  socket.send(Buffer.from('{"version":"none"}'));
  for (const awaited = new Set(['other-version', 'snapshot']); awaited.size > 0; ) {
    const message = awaitMessage(socket);
    assert.notEqual(message, 'closed', 'the daemon has died');
    closeAll(message.fds);
    const { type } = JSON.parse(message.data);
    awaited.delete(type);
    if (type === 'running') tally.add('runs begun');
  }
  socket.close();
}

export function messageEpisode(dice, tally, run) {
  for (let left = 20; left > 0; left--) {
    talkControl(dice, tally, run);
    const [shim, link] = [LocalSocket.connect(socketNameFor(FUZZED)), connectAsNic()];
    sendWithFiles(dice, shim, dice.mutate(REQUEST.encode({ kind: 1, version: PROTOCOL_VERSION, address: 64 })));
    sendWithFiles(dice, link, Buffer.concat([dice.mutate(Buffer.from(PEER.bytes))], dice.pick([16, 16, 16, 1, 17])));
    tally.add('greetings', 2);
    closeAll([shim.fd, link.fd]);
  }
}
