/** Finds the function, file and line of frames, with binutils' `addr2line`. */
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { addressInFile, exportedRanges } from './executable.js';

/** A return address, as an offset in a file. */
interface Place {
  readonly module: string;
  readonly offset: number;
}

interface Source {
  readonly function?: string;
  readonly file?: string;
  readonly line?: number;
}

const LONGEST_MS = 60_000;

function sourceOf(name: string, place: string): Source {
  const [, file, line] = /^(.*):(\d+)(?: \(discriminator \d+\))?$/s.exec(place) ?? [];
  return { ...(name !== '??' && { function: name }), ...(Number(line) > 0 && { file, line: Number(line) }) };
}

export class Symbolizer {
  /** By module and offset. There are several where functions were inlined. */
  private readonly known = new Map<string, Map<number, Source[]>>();
  private hasWarned = false;

  constructor(private readonly warn: (text: string) => void) {}

  /** A frame that nothing is known of stays as it is. */
  resolve<Given extends Place>(frames: readonly Given[]): (Given & Source)[] {
    for (const path of new Set(frames.map(({ module }) => module))) {
      const known = this.known.get(path) ?? new Map();
      const offsets = frames.flatMap(({ module, offset }) => (module === path && !known.has(offset) ? offset : []));
      const sources = offsets.length > 0 ? this.lookUp(path, offsets) : [];
      for (const [index, offset] of offsets.entries()) known.set(offset, sources[index] ?? [{}]);
      this.known.set(path, known);
    }
    return frames.flatMap((frame) =>
      (this.known.get(frame.module)?.get(frame.offset) ?? []).map((source) => ({ ...frame, ...source })),
    );
  }

  private lookUp(path: string, offsets: readonly number[]): Source[][] {
    let addresses: number[];
    let exported: ReturnType<typeof exportedRanges>;
    try {
      if (!path.startsWith('/') || !statSync(path).isFile()) return [];
      // A return address lies just past its call, and so perhaps in the next line.
      addresses = offsets.map((offset) => addressInFile(path, offset - 1));
      exported = exportedRanges(path);
    } catch {
      return [];
    }
    const flags = ['--addresses', '--functions', '--inlines', '--demangle', '--exe', path];
    // What was preloaded for the program has no business there, and no server is asked for symbols.
    const env = { PATH: process.env.PATH, VERBWIRE_HANDOVER: String(process.pid) };
    const { stdout, error } = spawnSync('addr2line', [...flags, ...addresses.map((address) => address.toString(16))], {
      encoding: 'utf8',
      env,
      timeout: LONGEST_MS,
    });
    if (error) {
      if (!this.hasWarned)
        this.warn(`stacks lack function names, since addr2line cannot run (${error.message}); install binutils`);
      this.hasWarned = true;
      return [];
    }
    const answers = stdout.split(/^0x[\da-f]+\n/m).slice(1);
    // In a stripped file addr2line names the nearest export, even if the address lies past its end.
    const isNamedRightly = (address: number): boolean =>
      exported?.some(({ start, end }) => address >= start && address < end) ?? true;
    return answers.map((text, index) =>
      [...text.matchAll(/(.*)\n(.*)\n/g)]
        .map(([, name, place]) => sourceOf(name, place))
        .map((source) => (source.line !== undefined || isNamedRightly(addresses[index]) ? source : {})),
    );
  }
}
