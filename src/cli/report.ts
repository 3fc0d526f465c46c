import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { isatty } from 'node:tty';
import { setFlagsFromString } from 'node:v8';
import { reasonOf } from '../os/errno.js';
import { analyse } from '../report/analysis.js';
import { unpacked } from '../report/input.js';
import { renderPage } from '../report/page.js';
import { Health } from '../report/view/data.js';
import { grouped, plural } from '../report/view/format.js';
import { CaptureError } from '../wire/capture/packet.js';
import { CaptureReader } from '../wire/capture/reader.js';
import { warn } from './output.js';

const STANDARD_INPUT = 0;

async function attempt<Result>(what: string, action: () => Result | Promise<Result>): Promise<Result> {
  try {
    return await action();
  } catch (error) {
    throw new Error(`cannot ${what}: ${reasonOf(error)}`);
  }
}

function holdsCapture(path: string): boolean {
  const [reader, head, fd] = [new CaptureReader(), Buffer.alloc(4), fs.openSync(path, 'r')];
  const length = fs.readSync(fd, head);
  fs.closeSync(fd);
  reader.push(head.subarray(0, length));
  try {
    reader.next();
    return length === head.length;
  } catch (error) {
    if (error instanceof CaptureError) return false;
    throw error;
  }
}

/** Refuses now what would fail, or do harm, after a long read. Returns how to write the page. */
function prepareOutput(out: string, capture: fs.Stats): (page: string) => void {
  if (out === '') throw new Error('--out needs the name of a file');
  const existing = fs.statSync(out, { throwIfNoEntry: false });
  if (existing?.isDirectory() || out.endsWith('/')) throw new Error('it is a folder');
  if (existing?.dev === capture.dev && existing.ino === capture.ino) throw new Error('it is the capture itself');
  // A device or a pipe, such as /dev/stdout, must not be replaced.
  if (existing && !existing.isFile()) return (page) => fs.writeFileSync(out, page);
  if (existing && holdsCapture(out)) throw new Error('it holds a capture');
  const path = existing ? fs.realpathSync(out) : out;
  fs.accessSync(dirname(path), fs.constants.W_OK);
  return (page) => {
    const draft = join(dirname(path), `.verbwire-${randomUUID()}`);
    try {
      fs.writeFileSync(draft, page, { flag: 'wx', flush: true, mode: existing?.mode });
      fs.renameSync(draft, path);
    } finally {
      fs.rmSync(draft, { force: true });
    }
  };
}

export async function report(capture: string, { out }: { out: string }): Promise<void> {
  const isPiped = capture === '-';
  const name = isPiped ? 'standard input' : capture;
  if (isPiped && isatty(STANDARD_INPUT)) throw new Error('standard input is a terminal; pipe a capture into it');
  const fd = isPiped ? STANDARD_INPUT : await attempt(`read ${name}`, () => fs.openSync(capture, 'r'));
  const write = await attempt(`write ${out}`, () => prepareOutput(out, fs.fstatSync(fd)));

  // On a machine with much memory, V8 would let garbage grow to several times what is in use.
  setFlagsFromString('--heap-growing-percent=50');
  const stream = isPiped ? process.stdin : fs.createReadStream('', { fd, highWaterMark: 1 << 18 });
  const { report, warnings } = await attempt(`read ${name}`, () => analyse(basename(name), unpacked(stream)));
  const page = renderPage(report);
  await attempt(`write ${out}`, () => write(page));

  for (const warning of warnings) warn(warning);
  const broken = report.connections.filter(({ health }) => health === Health.Broken).length;
  const isAll = broken < report.connections.length || broken === report.connectionCount;
  const contents = `${plural(report.packets, 'RoCE packet')} in ${plural(report.connectionCount, 'connection')}`;
  warn(`wrote ${out}: ${contents}${broken > 0 ? `, ${isAll ? '' : 'at least '}${grouped(broken)} broken` : ''}`);
}
