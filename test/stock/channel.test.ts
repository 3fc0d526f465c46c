import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Channel } from '../../dist/host/ucma/channel.js';
import { OutgoingPipe } from '../../dist/os/pipe.js';
import { succeed } from '../support/processes.js';
import { inProject } from '../support/tools.js';

test('destroying an id waits for a reader of its fresh event, but in vain only once', (t) => {
  let now = 0;
  t.mock.method(performance, 'now', () => now);
  const pipe = new OutgoingPipe(() => {});
  t.after(() => pipe.close());
  const channel = new Channel(pipe);
  const withEvent = () => {
    const userId = channel.add({}, 1n);
    userId.id.onEvent({});
    return userId;
  };

  const read = withEvent();
  assert.equal(channel.awaitsReader(read), true);
  channel.report(channel.nextEvent);
  assert.equal(channel.awaitsReader(read), false);

  const ignored = withEvent();
  assert.equal(channel.awaitsReader(ignored), true);
  now += 1000;
  assert.equal(channel.awaitsReader(ignored), false);
  assert.equal(channel.awaitsReader(withEvent()), false);
});

test('unread events are taken back although clients have used up all descriptors', async () => {
  const script = `import { openSync } from 'node:fs';
    import { OutgoingPipe } from './dist/os/pipe.js';
    const pipe = new OutgoingPipe(() => {});
    pipe.write(Uint8Array.of(7));
    try {
      for (;;) openSync('/dev/null');
    } catch {}
    process.exit(pipe.takeBack()[0] === 7 ? 0 : 1);`;
  const node = [process.execPath, '--input-type=module', '--eval', script];
  await succeed(['prlimit', '--nofile=64', ...node], { cwd: inProject('.') });
});
