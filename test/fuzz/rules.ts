/** Fault rules, valid and mutated, and their coming and going on a live run. */
import assert from 'node:assert/strict';
import { socketNameFor, VERSION } from '../../dist/host/control.js';
import { EVENT_NAMES } from '../../dist/nic/faults/event-names.js';
import { VERBS } from '../../dist/nic/faults/verbs.js';
import { LocalSocket } from '../../dist/os/local-socket.js';
import { awaitMessage } from './client.js';

export const RULES = [
  'drop=2%',
  'drop,opcode=ack,nth=3,direction=in',
  'drop,peer=127.0.0.3,direction=out',
  'delay=5ms,every=2',
  'duplicate=30%,process=node',
  'reorder=30%,device=127.0.0.2',
  'corrupt=0.1%,after=1s',
  'link-down,after=2s,for=500ms',
  'fail,verb=create_qp,nth=3,errno=ENOMEM',
  'complete,status=rem_access_err,nth=10',
  'device-fatal,after=5s',
  'unplug,opcode=write,nth=9',
  'event=qp_fatal,qp=0x11',
  'memlock=64k',
];
const PIECES = [
  ...RULES.flatMap((rule) => rule.split(/\b/)),
  '__proto__',
  'constructor',
  '1e-400',
  '9'.repeat(30),
  'İ',
  '\0',
];

export function mutatedRule(dice) {
  const parts = dice.pick(RULES).split(dice.pick([/\b/, /\b/, '']));
  for (let left = 1 + dice.below(2); left > 0; left--) {
    parts.splice(dice.below(parts.length + 1), dice.below(3), ...(dice.chance(0.8) ? [dice.pick(PIECES)] : []));
  }
  return parts.join('');
}

/** Most act within an episode. A context does not survive `unplug`, so that is rare. */
function liveRule(dice, qpn) {
  const moment = dice.pick(['', `,nth=${1 + dice.below(9)}`, ',verb=modify_qp', ',verb=query_qp', ',after=1ms']);
  return dice.pick([
    dice.pick(RULES),
    mutatedRule(dice),
    `${dice.pick(['drop', 'delay=1ms', 'corrupt', 'complete,status=retry_exc_err'])},qp=${qpn}`,
    `${dice.chance(0.1) ? 'unplug' : dice.pick(['link-down', 'device-fatal'])}${moment}${dice.pick(['', ',for=1ms'])}`,
    `event=${dice.pick(EVENT_NAMES)}${moment}`,
    `fail=50%,verb=${dice.pick(dice.chance(0.5) ? VERBS : ['modify_qp', 'query_qp'])}`,
  ]);
}

export class LiveRules {
  #ids = [];

  constructor(address, run, dice, tally) {
    Object.assign(this, { run, dice, tally, socket: LocalSocket.connect(socketNameFor(address)) });
  }

  /** Afterwards the run must have just the rules that the answers so far say. */
  change(qpn) {
    const { dice, tally } = this;
    const add = { type: 'add', rules: Array.from({ length: 1 + dice.below(2) }, () => liveRule(dice, qpn)) };
    const remove = { type: 'remove', ids: [dice.pick([...this.#ids, 0])] };
    const command = dice.pick([add, add, add, remove, { type: 'clear' }]);
    const faults = this.#ask(command);
    tally.add('rule changes');
    if (!faults) tally.add('changes refused');
    for (const { id, rule, fired } of faults ?? []) {
      this.#ids = command === add ? [...this.#ids, id] : this.#ids.filter((other) => other !== id);
      if (fired > 0) tally.add(`${/[\w-]*/.exec(rule)} fired`);
    }
    const listed = this.#ask({ type: 'list' }).map(({ id }) => id);
    assert.deepEqual(listed, this.#ids);
  }

  close() {
    this.socket.close();
  }

  #ask(command) {
    this.socket.send(Buffer.from(JSON.stringify({ type: 'fault', version: VERSION, run: this.run, command })));
    const message = awaitMessage(this.socket);
    assert.notEqual(message, 'closed', 'the daemon has died');
    const { faults, text = '' } = JSON.parse(message.data);
    assert.doesNotMatch(text, /^the command failed/);
    return faults;
  }
}
