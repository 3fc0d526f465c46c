/** How mlx5's rings are listed in a context's directory, and flushed from there. */
import type { RingFlushing } from '../../../host/uverbs/family.js';
import { type RingDirectory, RingKind, type RingListing } from '../../../host/uverbs/ring-directory.js';
import { ReceiveWork } from '../../../model/work.js';
import { CompletionEntries } from '../completion-entries.js';
import { CompletionRing } from '../completion-ring.js';
import type { Mlx5Cq, Mlx5Qp, Mlx5Srq } from '../device.js';
import { COUNTER_MASK, ControlAt } from '../layout.js';
import { ReceiveRing } from '../receive-ring.js';
import { SendRing } from '../send-ring.js';

/** Also after it has been resized. */
export function listCq(directory: RingDirectory, cq: Mlx5Cq): void {
  const { ring } = cq;
  const listing = { ...ring.place, kind: RingKind.Completions, ignoresOverrun: Number(ring.options.ignoresOverrun) };
  ring.onProgress = directory.set(cq, listing, () => ring.produced);
}

/** Only one of XRC has a completion queue of its own. Its progress has the head of its list in the upper half. */
export function listSrq(directory: RingDirectory, srq: Mlx5Srq, cq: Mlx5Cq | undefined): void {
  const { ring } = srq;
  const listing = { ...ring.place, kind: RingKind.SharedReceives, cq, isCyclic: Number(!ring.place.isLinked) };
  ring.onProgress = directory.set(srq, listing, () => ring.retired | (ring.head << 16));
}

export function listQp(directory: RingDirectory, device: Mlx5Qp): void {
  const { sends, receives, request } = device;
  const owner: RingListing = { qpn: device.qp.number, userIndex: request.receives.userIndex };
  const ofSends = { ...request.sends, ...owner, kind: RingKind.Sends, cq: request.sendCq };
  sends.ring.onProgress = directory.set(sends, ofSends, () => sends.ring.retired);
  const ofReceives = { ...owner, kind: RingKind.Receives, cq: request.receiveCq };
  if (receives)
    receives.onProgress = directory.set(device, { ...receives.place, ...ofReceives }, () => receives.retired);
  else directory.set(device, { ...ofReceives, srq: request.srq });
}

const ignoreFault = (): void => {};

export const MLX5_FLUSHING: RingFlushing = {
  openCq(listed) {
    const ring = new CompletionRing(listed, { ignoresOverrun: listed.ignoresOverrun !== 0, onNotify: undefined });
    ring.resumeFrom(listed.progress);
    return Object.assign(new CompletionEntries(ring, { now: 0 }, true), { hasRoom: () => ring.reserve(1) });
  },

  openWorkQueue(listed) {
    const { kind, progress, userIndex, count } = listed;
    if (kind === RingKind.Sends) {
      const ring = new SendRing(listed, ignoreFault);
      ring.posted = ring.fetched = ring.retired = progress;
      return (id) => {
        const counter = ring.fetched;
        ring.refresh();
        const at = ring.next();
        if (at < 0) return false;
        id.set((ring.mirror.bytes[at + ControlAt.Opcode] << 24) | userIndex, counter);
        ring.retire();
        return true;
      };
    }
    const isLinked = kind === RingKind.SharedReceives && !listed.isCyclic;
    const ring = new ReceiveRing({ ...listed, isLinked }, ignoreFault);
    const work = new ReceiveWork();
    ring.posted = ring.taken = progress & COUNTER_MASK;
    ring.head = (isLinked ? progress >>> 16 : progress) & (count - 1);
    return (id) => {
      if (!ring.take(work)) return false;
      id.copy(work.id);
      return true;
    };
  },
};
