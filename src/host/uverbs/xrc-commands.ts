/** XRC domains and targets can be open in many processes at once, and last until the last of them closes them. */
import { constants } from 'node:fs';
import { NO_CAPACITY } from '../../model/attributes.js';
import { invalid, VerbsError } from '../../model/errors.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import { CREATE_TYPED_SRQ, CREATED_QP, CREATED_SRQ, HANDLE, OPEN_QP, OPEN_XRC_DOMAIN } from './abi.js';
import { CommandCode, type Handlers } from './command.js';
import type { Context, DeviceQp } from './context.js';
import { bitsAt } from './device-commands.js';
import { EventSource } from './events.js';
import type { Family } from './family.js';
import { createUserQp, describeCreated, type QpFactory } from './qp-commands.js';
import { createSrq, SRQ_COMMANDS } from './srq-commands.js';
import { type QpListeners, UserQp } from './user-qp.js';

/** Of `enum ibv_qp_type` and `enum ibv_srq_type`. */
const [INITIATOR_TYPE, TARGET_TYPE, XRC_SRQ_TYPE] = [9, 10, 1];

const MAX_OPEN_DOMAINS = 256;

export interface XrcDomain {
  readonly pd: ProtectionDomain;
  /** Of the file by which processes name it. */
  readonly inode: bigint | undefined;
  /** For each target, the listeners of all who have it open. */
  readonly targets: WeakMap<QueuePair, Set<QpListeners>>;
  opens: number;
}

export class OpenDomain {
  readonly pd: ProtectionDomain;

  constructor(
    private readonly context: Context,
    readonly domain: XrcDomain,
  ) {
    this.pd = domain.pd;
    domain.opens++;
  }

  destroy(): void {
    const { context, domain, pd } = this;
    const isUsed =
      [...context.qps.values()].some(({ qp }) => qp.pd === pd) ||
      [...context.srqs.values()].some(({ device }) => device.srq.xrc?.domain === pd);
    if (isUsed) throw new VerbsError('EBUSY', 'queues of this context still use the XRC domain');
    if (--domain.opens > 0) return;
    pd.destroy();
    if (domain.inode !== undefined) context.host.namedXrcDomains.delete(domain.inode);
  }
}

export class OpenTarget implements DeviceQp {
  readonly capacity = NO_CAPACITY;
  readonly receives = undefined;

  constructor(
    readonly qp: QueuePair,
    private readonly all: Set<QpListeners>,
    private readonly own: QpListeners,
  ) {
    all.add(own);
  }

  destroy(): void {
    this.all.delete(this.own);
    if (this.all.size === 0) this.qp.destroy();
  }
}

function openTarget(context: Context, tag: bigint, qp: QueuePair | undefined, domain: XrcDomain): UserQp {
  const all = qp && domain.targets.get(qp);
  if (!qp || !all || qp.isDestroyed) throw invalid('the XRC domain has no such target');
  return new UserQp(context, new EventSource(tag), (listeners) => new OpenTarget(qp, all, listeners));
}

const XRC_QPS: Record<number, QpFactory> = {
  [INITIATOR_TYPE](context, command, request) {
    const sendingOnly = { ...request, recv_cq_handle: request.send_cq_handle, is_srq: 0 };
    return createUserQp(context, command, sendingOnly, { type: 'xrc_initiator' });
  },

  [TARGET_TYPE](context, _command, { pd_handle, user_handle }) {
    const { nic } = context;
    const { pd, domain } = context.xrcDomains.get(pd_handle, 'EINVAL');
    const all = new Set<QpListeners>();
    nic.admit(context.run, 'create_qp');
    const qp = nic.createQp({
      type: 'xrc_target',
      pd,
      signalAll: false,
      onEvent(type) {
        for (const { onEvent } of all) onEvent(type);
      },
    });
    domain.targets.set(qp, all);
    return openTarget(context, user_handle, qp, domain);
  },
};

const XRC_COMMANDS: Handlers = {
  [CommandCode.OpenXrcDomain](context, command) {
    const { nic, run, host, xrcDomains } = context;
    const { fd, oflags } = command.read(OPEN_XRC_DOMAIN, HANDLE);
    if (xrcDomains.size === MAX_OPEN_DOMAINS)
      throw new VerbsError('ENOMEM', `the context has ${MAX_OPEN_DOMAINS} XRC domains open`);
    const inode = fd === -1 ? undefined : command.call.inodeOf(fd);
    const found = inode === undefined ? undefined : host.namedXrcDomains.get(inode);
    if (found && oflags & constants.O_EXCL) throw invalid('the file has an XRC domain already');
    if (!found && inode !== undefined && !(oflags & constants.O_CREAT)) {
      throw new VerbsError('ENOENT', 'the file has no XRC domain yet');
    }
    const domain = found ?? { pd: nic.createPd(run), inode, targets: new WeakMap(), opens: 0 };
    if (inode !== undefined) host.namedXrcDomains.set(inode, domain);
    command.respond(HANDLE, { handle: xrcDomains.add(new OpenDomain(context, domain)) });
  },

  [CommandCode.CloseXrcDomain]({ xrcDomains }, command) {
    xrcDomains.destroy(command.read(HANDLE).handle);
  },

  [CommandCode.CreateTypedSrq](context, command) {
    const request = command.read(CREATE_TYPED_SRQ, CREATED_SRQ);
    if (request.srq_type !== XRC_SRQ_TYPE) return SRQ_COMMANDS[CommandCode.CreateTypedSrq](context, command);
    const domain = context.xrcDomains.get(request.xrcd_handle, 'EINVAL').pd;
    createSrq(context, command, request, { xrc: { domain, cq: context.cqs.get(request.cq_handle).device } });
  },

  [CommandCode.OpenQp](context, command) {
    const { user_handle, pd_handle, qpn } = command.read(OPEN_QP, CREATED_QP);
    const { domain } = context.xrcDomains.get(pd_handle, 'EINVAL');
    const qp = context.nic.queuePairs.get(qpn);
    command.respond(CREATED_QP, describeCreated(openTarget(context, user_handle, qp, domain)));
  },
};

/** Gives a family XRC. Its context must make initiators, and shared receive queues that have `xrc`. */
export const withXrc = (family: Family): Family => ({
  ...family,
  capabilities: family.capabilities | bitsAt({ xrc: 20 }),
  commands: { ...XRC_COMMANDS, ...family.commands },
  otherQps: { ...XRC_QPS, ...family.otherQps },
});
