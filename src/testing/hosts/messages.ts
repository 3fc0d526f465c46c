/** What a test says to its agent, and hears from it: lines of JSON, on the agent's standard input and output. */
import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';

export type Order = { readonly id: number } & (
  | {
      readonly type: 'start';
      readonly command: readonly string[];
      readonly env: Readonly<Record<string, string | undefined>>;
      readonly cwd: string;
    }
  /** In base64. With no `data`, the input ends. */
  | { readonly type: 'input'; readonly data?: string }
  | { readonly type: 'kill'; readonly signal: NodeJS.Signals }
);

export type Notice = { readonly id: number } & (
  | { readonly type: 'ready' }
  | { readonly type: 'stdout' | 'stderr'; readonly text: string }
  | { readonly type: 'ended'; readonly code: number | null; readonly signal: NodeJS.Signals | null }
);

export const sendLine = (stream: Writable, message: Order | Notice): boolean =>
  stream.write(`${JSON.stringify(message)}\n`);

export function onLines<Message>(stream: Readable, receive: (message: Message) => void): void {
  createInterface(stream).on('line', (line) => receive(JSON.parse(line)));
}
