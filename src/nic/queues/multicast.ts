import type { Link } from '../../links/link.js';
import { invalid, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import type { QueuePair } from './queue-pair.js';

const NO_MEMBERS: readonly QueuePair[] = [];

/** Which queue pairs receive which groups. A group of the link's own IP version is joined on the network too. */
export class MulticastGroups {
  private readonly groups = new Map<string, QueuePair[]>();

  constructor(private readonly link: Link) {}

  membersOf(group: Gid): readonly QueuePair[] {
    return this.groups.get(group.toString()) ?? NO_MEMBERS;
  }

  attach(qp: QueuePair, group: Gid): void {
    if (qp.transport.hears !== 'groups')
      throw invalid(`only a queue pair of type ud can join a group, not one of type ${qp.type}`);
    if (!group.isMulticast) throw invalid(`${group} is not a multicast address`);
    qp.run.attempt('attach_mcast', qp);
    const members = this.membersOf(group);
    if (members.includes(qp)) return;
    if (members.length === LIMITS.maxMulticastAttach) {
      throw new VerbsError('ENOMEM', `the group ${group} already has its ${LIMITS.maxMulticastAttach} queue pairs`);
    }
    if (members.length === 0) this.open(group);
    this.groups.set(group.toString(), [...members, qp]);
    qp.groups.push(group);
  }

  detach(qp: QueuePair, group: Gid): void {
    const index = qp.groups.findIndex((joined) => joined.equals(group));
    if (index < 0) throw invalid(`the queue pair is not attached to ${group}`);
    qp.groups.splice(index, 1);
    const members = this.membersOf(group).filter((member) => member !== qp);
    if (members.length > 0) {
      this.groups.set(group.toString(), members);
    } else {
      this.groups.delete(group.toString());
      this.link.leave(group);
    }
  }

  detachAll(qp: QueuePair): void {
    for (const group of [...qp.groups]) this.detach(qp, group);
  }

  private open(group: Gid): void {
    if (this.groups.size === LIMITS.maxMulticastGroup) {
      throw new VerbsError('ENOMEM', `the device already has its ${LIMITS.maxMulticastGroup} multicast groups`);
    }
    if (group.isIpv4 === this.link.address.isIpv4) this.link.join(group);
  }
}
