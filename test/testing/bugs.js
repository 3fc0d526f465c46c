// Bugs to put into the NIC on purpose, to show that a check finds them. `--import bugs.js?NAME` plants one in a process.
import assert from 'node:assert/strict';
import { Access } from '../../dist/model/codes.js';
import { QueuePairKeys } from '../../dist/nic/memory/keys.js';
import { Keyed } from '../../dist/nic/memory/regions.js';
import { CompletionQueue } from '../../dist/nic/queues/completion-queue.js';
import { SharedReceiveQueue } from '../../dist/nic/queues/shared-receive-queue.js';
import { ReliableRequester } from '../../dist/transport/reliable-requester.js';
import { ReliableResponder } from '../../dist/transport/reliable-responder.js';
import { Responder } from '../../dist/transport/responder.js';
import { SrdRequest } from '../../dist/transport/srd/request.js';
import { Verdicts } from '../../dist/transport/srd/verdicts.js';
import { Trait } from '../../dist/wire/opcodes.js';

/** Each is a class, one of its methods, and what to do in its place. `proceed` calls the real one. */
const BUGS = {
  'rights-ignored': [
    QueuePairKeys,
    'findRemote',
    (_keys, proceed, target, offset, length, _access, into) => proceed(target, offset, length, Access.LocalRead, into),
  ],
  'bounds-one-too-wide': [Keyed, 'covers', (_range, proceed, offset, length) => proceed(offset, length - 1)],
  'immediate-loses-a-bit': [
    Responder,
    'completeReceive',
    (_responder, proceed, ...rest) => {
      const completion = proceed(...rest);
      completion.immediate &= 0x7fffffff;
      return completion;
    },
  ],
  'solicited-ignored': [CompletionQueue, 'arm', (_cq, proceed) => proceed(false)],
  'limit-stays-armed': [
    SharedReceiveQueue,
    'take',
    (srq, proceed, into) => {
      const { limit } = srq;
      const isTaken = proceed(into);
      srq.limit = limit;
      return isTaken;
    },
  ],
  'srd-verdicts-forgotten': [
    Verdicts,
    'advanceTo',
    (verdicts, proceed, oldest) => {
      if (oldest !== verdicts.oldest) verdicts.syndromes.fill(0);
      proceed(oldest);
    },
  ],
  'srd-immediate-overtakes': [SrdRequest, 'divide', (request) => request.setParts(0, request.packets, 0, 0)],
  'fence-ignored': [ReliableRequester, 'mustWait', () => false],
  'atomic-done-twice': [
    ReliableResponder,
    'replay',
    (responder, proceed, packet) => {
      if (packet.traits & Trait.AtomicEth) responder.executeAtomic(packet);
      else proceed(packet);
    },
  ],
  'gap-overlooked': [
    ReliableResponder,
    'reportGapOnce',
    (responder, proceed, packet) => {
      const isWholeWrite = packet.traits & Trait.Write && (packet.traits & Trait.Only) === Trait.Only;
      if (isWholeWrite && responder.message === 0) responder.execute(packet);
      else proceed(packet);
    },
  ],
  'padding-stored': [
    Responder,
    'copyIn',
    (responder, proceed, packet, psn) => {
      const { copier } = responder.port;
      const { copy } = copier;
      copier.copy = (from, to, ...rest) => {
        for (const extents of packet.payloadLength % 4 > 0 ? [from, to] : []) {
          const last = extents.count - 1;
          extents.push(extents.space(last), extents.address(last) + extents.length(last), 1);
        }
        copy.call(copier, from, to, ...rest);
      };
      proceed(packet, psn);
      delete copier.copy;
    },
  ],
};

/** Returns how to take it out again. */
export function plant(name) {
  const [{ prototype }, method, bug] = BUGS[name];
  const real = prototype[method];
  assert.equal(typeof real, 'function', `the bug ${name} needs a method ${method}`);
  prototype[method] = function (...given) {
    return bug(this, real.bind(this), ...given);
  };
  return () => {
    prototype[method] = real;
  };
}

const { search } = new URL(import.meta.url);
if (search) plant(search.slice(1));
