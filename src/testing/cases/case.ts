import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { QpState, QpType } from '../../model/attributes.js';
import { STATUS_NAMES } from '../../model/codes.js';
import { type ErrorCode, VerbsError } from '../../model/errors.js';
import type { Remote } from '../../verbs/remote.js';
import type { Fixture } from '../fixture.js';
import type { Side } from '../side.js';

type Body = (fixture: Fixture) => Promise<void>;
export type Bodies = Record<string, Body>;

export interface Case {
  readonly group: string;
  readonly name: string;
  readonly seconds: number;
  readonly body: Body;
}

/** Cases take milliseconds on a card. The limit is for an emulated machine that is busy. */
const SECONDS = 30;

export const group = (name: string, ...tables: Bodies[]): Case[] =>
  tables.flatMap(Object.entries<Body>).map(([title, body]) => ({ group: name, name: title, seconds: SECONDS, body }));

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

export const label = (type: QpType): string => type.toUpperCase();

/** Too long to go inline, so that the device has to use its key. */
export const KEYED_BYTES = 1000;

/** For a case that is about what follows a failure, and not about its status. */
export const ANY_ERROR = STATUS_NAMES.filter((status) => status !== 'success' && status !== 'wr_flush_err');

/** Long enough for what should not happen to show itself. */
export const pause = (): Promise<void> => sleep(30);

/** Nothing completes on these sides, even after a while. */
export async function checkQuiet(...sides: Side[]): Promise<void> {
  await pause();
  for (const side of sides) side.checkIdle();
}

/** The side's device raises no event, even after a while. */
export async function checkNoEvent({ device }: Side): Promise<void> {
  await pause();
  const event = device.pollEvent();
  if (event) assert.fail(`an event came that was not due: ${event.type}`);
}

/** Without the length, which would let the library refuse the request before the device sees it. */
export const unchecked = ({ address, rkey }: Remote, offset = 0): Remote => ({
  address: address + BigInt(offset),
  rkey,
});

export function checkRefused(call: () => unknown, ...codes: ErrorCode[]): VerbsError {
  let result: unknown;
  try {
    result = call();
  } catch (error) {
    if (!(error instanceof VerbsError)) throw error;
    assert.ok(codes.includes(error.code), `refused with ${error.code}, not ${codes.join(' or ')}: ${error.message}`);
    return error;
  }
  (result as Partial<Disposable> | undefined)?.[Symbol.dispose]?.();
  return assert.fail(`the call should have been refused with ${codes.join(' or ')}`);
}

/** Posts more than a queue can hold, and returns the ids that it took. A device may round its size up. */
export function overfill(size: number, post: (ids: number[]) => void): number[] {
  const { index = 0 } = checkRefused(() => post(range(2 * size + 2)), 'ENOMEM');
  assert.ok(index >= size, `a queue of ${size} took only ${index} requests`);
  return range(index);
}

const STATE_TRIES = 100;

/** A device may report a failure just before it changes the state. One that cannot be asked passes. */
export async function checkState({ device, qp }: Side, state: QpState): Promise<void> {
  if (!device.features.has('query')) return;
  for (let tries = 0; tries < STATE_TRIES && qp.query().state !== state; tries++) await pause();
  const found = qp.query().state;
  assert.equal(found, state, `the queue pair is in ${found}, not in ${state}`);
}
