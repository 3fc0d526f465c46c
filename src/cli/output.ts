import { printable } from '../model/text.js';

/** What a shell reports of a program that SIGPIPE ended. */
const BROKEN_PIPE_STATUS = 141;

/** One line, but for the frames of a stack trace. */
export function warn(text: string): void {
  process.stderr.write(`verbwire: ${printable(text).replaceAll('\\x0a    at ', '\n    at ')}\n`);
}

/** Ends the process when standard output fails, which `console.log` would hide. A broken pipe prints no message. */
export function endWithOutput(): void {
  process.stdout.on('error', ({ code, message }: NodeJS.ErrnoException) => {
    if (code !== 'EPIPE') warn(`cannot write to standard output: ${message}`);
    process.exit(code === 'EPIPE' ? BROKEN_PIPE_STATUS : 1);
  });
}

/** Columns as wide as their widest cell. The first `textColumns` are set to the left, and the others to the right. */
export function table(rows: readonly (readonly string[])[], textColumns = 1): string {
  const widths = rows[0].map((_, column) => rows.reduce((width, row) => Math.max(width, row[column].length), 0));
  const set = (cell: string, column: number): string =>
    column < textColumns ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return rows.map((row) => row.map(set).join('  ').trimEnd()).join('\n');
}

/** The JSON of `stat` and `dump`: the first NIC's keys, and all NICs in `nics` unless just one was asked for. */
export const jsonOfNics = (nics: readonly object[], asked: readonly unknown[]): string =>
  JSON.stringify(asked.length === 1 ? nics[0] : { ...nics[0], nics });
