import { printable } from './text.js';

/** A return address, as a place in a file, so that it is the same wherever the file was loaded. */
export interface StackFrame {
  /** The file's path, or empty for code that lies in none. */
  readonly module: string;
  readonly offset: number;
}

/** A frame with what is known of its source. Each function that was inlined has one of its own. */
export interface SourceFrame extends StackFrame {
  readonly function?: string;
  readonly file?: string;
  readonly line?: number;
}

/** Where a program made a call. */
export interface Stack {
  /** Equal for equal frames, in any process and any run. */
  readonly id: string;
  /** From the innermost. */
  readonly frames: readonly SourceFrame[];
}

export function describeFrame({ function: name, file, line, module, offset }: SourceFrame): string {
  const place = line === undefined ? `(${module || 'no file'}+0x${offset.toString(16)})` : `${file}:${line}`;
  return printable(name === undefined ? place : `${name} ${place}`);
}
