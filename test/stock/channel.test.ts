import { test } from 'node:test';
import { succeed } from '../support/processes.js';
import { inProject } from '../support/tools.js';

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
