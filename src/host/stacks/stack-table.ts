import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import type { Stack, StackFrame } from '../../model/stack.js';
import { type CodeMapping, codeMappings } from '../../os/mappings.js';
import { SHIM_FILE } from '../control.js';
import { STACK_FRAMES, StackWord } from '../shim-protocol.js';

const MOST_KEPT = 4096;
const ID_DIGITS = 12;

function frameAt(address: number, mappings: readonly CodeMapping[]): StackFrame {
  const mapping = mappings.find(({ start, end }) => address > start && address <= end);
  return mapping
    ? { module: mapping.path, offset: address - mapping.start + mapping.offset }
    : { module: '', offset: 0 };
}

/** It goes by the files' names, so that a program has the same ids in another folder. */
function stackOf(frames: readonly StackFrame[]): Stack {
  const text = frames.map(({ module, offset }) => `${basename(module)}+${offset}`).join('\n');
  return { id: createHash('sha256').update(text).digest('hex').slice(0, ID_DIGITS), frames };
}

/** Turns one process's return addresses into places in its files. */
export class StackTable {
  private readonly known = new Map<number, { readonly words: Int32Array; readonly stack: Stack }>();

  /** `maps` is the descriptor of its /proc/PID/maps. */
  constructor(private readonly maps: number | undefined) {}

  /** Of the `struct call_stack` at `at`, without the shim's own frames. */
  read(words: Int32Array, at: number): Stack {
    const first = at + StackWord.Frames;
    const length = 2 * Math.min(words[at + StackWord.Depth] >>> 0, STACK_FRAMES);
    let hash = 0;
    for (let index = 0; index < length; index++) hash = Math.imul(hash ^ words[first + index], 0x9e3779b1) >> 1;
    const known = this.known.get(hash);
    let isSame = known?.words.length === length;
    for (let index = 0; isSame && index < length; index++) isSame = known?.words[index] === words[first + index];
    return known && isSame ? known.stack : this.add(hash, words.slice(first, first + length));
  }

  private add(hash: number, words: Int32Array): Stack {
    const mappings = this.maps === undefined ? [] : codeMappings(this.maps);
    const frames = Array.from(new BigUint64Array(words.buffer), (address) => frameAt(Number(address), mappings));
    const stack = stackOf(frames.filter(({ module }) => basename(module) !== SHIM_FILE));
    if (this.known.size === MOST_KEPT) this.known.clear();
    this.known.set(hash, { words, stack });
    return stack;
  }
}
