/** Flow matchers, in the table of level 0 for received frames. A matcher is a mask and a priority, which its flows share. */
import { unsupported } from '../../../../host/uverbs/command.js';
import { type Ioctl, type Method, ObjectId } from '../../../../host/uverbs/ioctl.js';
import { invalid } from '../../../../model/errors.js';
import type { Flow } from '../../../../nic/ethernet/flow.js';
import { type Quota, Resource } from '../../../../nic/resources.js';
import type { Mlx5Context } from '../context.js';
import { readMask, readSpecs } from './match-parameters.js';

export class Matcher extends Resource {
  constructor(
    quota: Quota,
    readonly mask: Buffer,
    readonly priority: number,
  ) {
    super(quota);
  }

  /** It cannot be destroyed before the flow is. */
  hold(flow: Flow): Pick<Flow, 'destroy'> {
    this.users++;
    return {
      destroy: () => {
        flow.destroy();
        this.users--;
      },
    };
  }
}

const MATCHER = 0x1003;
const [HANDLE, MASK, PRIORITY, CRITERIA, FLAGS, TABLE_TYPE] = [0x1000, 0x1001, 0x1002, 0x1003, 0x1004, 0x1005];
const [VALUE, QP, OF_MATCHER, TAG, ACTIONS] = [0x1001, 0x1002, 0x1004, 0x1006, 0x1009];
const DROP = 2;

function createMatcher({ nic, ethernet }: Mlx5Context, ioctl: Ioctl): void {
  if ([FLAGS, TABLE_TYPE].some((id) => ioctl.has(id) && ioctl.number(id) !== 0))
    throw unsupported('flow tables but that for received frames');
  const [priority, criteria] = [ioctl.input(PRIORITY), ioctl.input(CRITERIA)];
  if (priority.length < 2 || criteria.length < 1) throw invalid('a matcher needs a priority and its criteria');
  const matcher = new Matcher(
    nic.ethernet.quotas.flow,
    readMask(ioctl.input(MASK), criteria[0]),
    priority.readUInt16LE(),
  );
  ioctl.outputHandle(HANDLE, ethernet.matchers.add(matcher));
}

function createFlow({ nic, run, ethernet }: Mlx5Context, ioctl: Ioctl): void {
  const matcher = ethernet.matchers.get(ioctl.number(OF_MATCHER));
  const actions = ioctl.has(ACTIONS) ? ioctl.number(ACTIONS) : 0;
  if (actions & ~DROP) throw unsupported('action that misses by default');
  const drop = actions === DROP;
  if (drop === ioctl.has(QP)) throw invalid('a flow either leads to a queue pair or drops');
  const flow = nic.ethernet.createFlow(drop ? run : ethernet.rawQp(ioctl.number(QP)), {
    kind: 'normal',
    priority: matcher.priority,
    drop,
    tag: ioctl.has(TAG) ? ioctl.number(TAG) : 0,
    specs: readSpecs(matcher.mask, ioctl.input(VALUE)),
  });
  ioctl.outputHandle(HANDLE, ethernet.flows.add(matcher.hold(flow)));
}

export const MATCHER_METHODS: readonly Method<Mlx5Context>[] = [
  {
    object: MATCHER,
    method: 0x1000,
    attributes: [HANDLE, MASK, PRIORITY, CRITERIA, FLAGS, TABLE_TYPE],
    run: createMatcher,
  },
  {
    object: MATCHER,
    method: 0x1001,
    isDestroy: true,
    attributes: [HANDLE],
    run: ({ ethernet }, ioctl) => ethernet.matchers.destroy(ioctl.number(HANDLE)),
  },
  { object: ObjectId.Flow, method: 0x1000, attributes: [HANDLE, VALUE, QP, OF_MATCHER, TAG, ACTIONS], run: createFlow },
];
