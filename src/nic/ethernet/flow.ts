import { checkRange, invalid } from '../../model/errors.js';
import { type Quota, Resource } from '../resources.js';
import type { Run } from '../run.js';
import type { EthernetFrame } from './frame.js';
import { compileSpecs, type FlowSpec, type Match } from './match.js';
import type { RawQueuePair } from './raw-queue-pair.js';

/** In the order of `enum ibv_flow_attr_type`. The two defaults get what no normal flow took; a sniffer sees all. */
export const FLOW_KINDS = ['normal', 'default', 'multicast-default', 'sniffer'] as const;

export interface FlowRequest {
  readonly kind: (typeof FLOW_KINDS)[number];
  /** 0 is asked first. */
  readonly priority?: number;
  readonly specs?: readonly FlowSpec[];
  /** A frame that matches goes on to later flows too. */
  readonly dontTrap?: boolean;
  readonly tag?: number;
  readonly drop?: boolean;
}

const LAST_PRIORITY = 0xffff;
const MAX_SPECS = 16;

function rankOf({ kind, priority = 0, dontTrap }: FlowRequest): number {
  if (kind === 'sniffer') return -1;
  return kind === 'normal' ? 2 * priority + (dontTrap ? 0 : 1) : 2 * LAST_PRIORITY + 2;
}

/** A rule that steers frames to a raw queue pair. */
export class Flow extends Resource {
  readonly kind: FlowRequest['kind'];
  readonly priority: number;
  /** Flows are asked in this order, and then by age. */
  readonly rank: number;
  readonly traps: boolean;
  readonly drops: boolean;
  readonly tag: number;
  /** Flows of one rank that have this in common all get a frame that one of them traps. */
  readonly signature: string;
  readonly matches: readonly Match[];

  constructor(
    quota: Quota,
    readonly run: Run,
    /** One that drops needs none. */
    readonly qp: RawQueuePair | undefined,
    request: FlowRequest,
    private readonly onDestroy: (flow: Flow) => void,
  ) {
    const { kind, priority = 0, specs = [], dontTrap = false, drop = false, tag = 0 } = request;
    if (kind !== 'normal' && (dontTrap || drop)) throw invalid('only a normal flow can drop, or decline to trap');
    checkRange('the priority', priority, 0, LAST_PRIORITY);
    checkRange('the number of specifications', specs.length, 0, MAX_SPECS);
    checkRange('the tag', tag, 0, 0xffffff);
    const matches = kind === 'normal' ? compileSpecs(specs) : [];
    super(quota, qp ? [qp] : []);
    this.kind = kind;
    this.priority = priority;
    this.rank = rankOf(request);
    this.traps = drop || !(dontTrap || kind === 'sniffer');
    this.drops = drop;
    this.tag = tag;
    this.matches = matches;
    this.signature = matches
      .map(({ layer, isInner, isTagged, mask, value }) => [layer, isInner, isTagged, mask, value])
      .join();
  }

  takes(frame: EthernetFrame): boolean {
    const { matches } = this;
    for (let index = 0; index < matches.length; index++) if (!matches[index].test(frame)) return false;
    return this.kind !== 'multicast-default' || frame.outer.isMulticast;
  }

  override destroy(): void {
    super.destroy();
    this.onDestroy(this);
  }
}
