/** What a user sees of a run's findings. */
import type { Finding, FindingCall } from '../../model/finding.js';
import { describeFrame, type SourceFrame } from '../../model/stack.js';
import { isSuppressed, type Suppression } from './suppressions.js';

const WIDTH = 110;

const linesOf = ({ role, stack }: FindingCall): string[] =>
  stack.length === 0 ? [] : [`  ${role} at:`, ...stack.map((frame, index) => `    #${index} ${describeFrame(frame)}`)];

export function describeFinding(finding: Finding): string {
  const text = `verbwire: ERROR: ${finding.kind}: ${finding.message}.`;
  const paragraph = text.match(new RegExp(`\\S.{0,${WIDTH}}(?= |$)`, 'g'))?.join('\n  ');
  return `${[paragraph, ...[finding, ...finding.related].flatMap(linesOf)].join('\n')}\n`;
}

/** A compiler may make several calls of one line, as when it unrolls a loop. */
const placeOf = (finding: Finding): string =>
  JSON.stringify([
    finding.kind,
    [finding, ...finding.related]
      .map(({ role, stack }) => role !== 'noticed' && stack.map(describeFrame))
      .filter(Boolean),
  ]);

/** The first frame that is no wrapper in a system's header. */
const culpritOf = ({ stack }: Finding): SourceFrame | undefined =>
  stack.find(({ file, module }) => !/\/(infiniband|rdma)\/\w+\.h$/.test(file ?? '') && !/\/libibverbs\./.test(module));

const times = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

export class Findings {
  private readonly byPlace = new Map<string, { -readonly [Key in keyof Finding]: Finding[Key] }>();
  private readonly suppressed = new Set<string>();
  /** The place of each that was added. */
  private readonly added: string[] = [];

  constructor(private readonly suppressions: readonly Suppression[]) {}

  get all(): Finding[] {
    return [...this.byPlace.values()];
  }

  /** Its frames must have their functions. True if it is to be shown. */
  add(finding: Finding): boolean {
    const place = placeOf(finding);
    this.added.push(place);
    if (this.byPlace.has(place)) return false;
    if (isSuppressed(finding, this.suppressions)) this.suppressed.add(place);
    else this.byPlace.set(place, finding);
    return this.byPlace.has(place);
  }

  /** Takes the sanitizer's `counts`, and returns the lines that end a run. */
  conclude(counts: readonly number[] = []): string[] {
    for (const finding of this.byPlace.values()) finding.count = 0;
    for (const [index, place] of this.added.entries()) {
      const finding = this.byPlace.get(place);
      if (finding) finding.count += counts[index] ?? 1;
    }
    const suppressed = this.suppressed.size;
    const lines = this.all.map((finding) => {
      const frame = culpritOf(finding);
      return `SUMMARY: ${finding.kind}, ${times(finding.count, 'time')}${frame ? `, in ${describeFrame(frame)}` : ''}`;
    });
    return suppressed > 0 ? [...lines, `${times(suppressed, 'finding')} suppressed`] : lines;
  }
}
