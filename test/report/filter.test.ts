import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Filter } from '../../dist/report/view/filter.js';
import { ack, back, frame, pcap, reportOf, there } from './support.js';

const message = [there(frame(0x00, 0x11a, 5, [], 256)), there(frame(0x02, 0x11a, 6, [], 8)), back(ack(0x21, 6))];
const [connection] = (await reportOf(pcap(message))).connections;

const found = (text) => new Filter(text, 0).rowsOf(connection).map(({ label }) => label.split(' ')[0]);

test('a word fits the start of a word, and not its middle', () => {
  assert.match(connection.rows[0].detail, /2 packets/);
  assert.deepEqual(found('ack'), ['ACK']);
  assert.deepEqual(found('Sen'), ['SEND']);
});

test('an address or a number fits whole, also with the zeros that other tools print', () => {
  for (const text of ['10.0.0.2', '10.0.', '0x11a', '0x00011A']) assert.deepEqual(found(text), ['SEND', 'ACK'], text);
  for (const text of ['0.0.0.2', '0x2']) assert.deepEqual(found(text), [], text);
});

test('no character has a special meaning', () => {
  for (const text of ['.*', 's.nd', '(', '[', '\\']) assert.deepEqual(found(text), [], text);
});
