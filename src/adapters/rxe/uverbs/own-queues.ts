import type { OwnQueues } from '../../../host/uverbs/family.js';
import type { Nic } from '../../../nic/nic.js';
import type { ProtectionDomain } from '../../../nic/resources.js';
import { SharedMemory } from '../../../os/memory.js';
import { RxeCq, RxeQp } from '../device.js';
import { pushReceive, pushSend } from '../driver-rings.js';
import { type Ring, RingReader, RingWriter } from '../layout.js';
import { SharedRings } from './shared-rings.js';

const CAPACITY = { maxSend: 15, maxReceive: 15, maxSendSge: 1, maxReceiveSge: 1, maxInline: 16 };
const FILE_BYTES = 1 << 16;

const ignore = (): void => {};

export function createOwnQueues(nic: Nic, pd: ProtectionDomain): OwnQueues {
  const file = SharedMemory.create('verbwire-warm-up', FILE_BYTES);
  const rings = new SharedRings(file);
  const cq = new RxeCq(nic, pd.run, rings, 15, ignore, ignore);
  const request = { pd, sendCq: cq, receiveCq: cq, srq: undefined, capacity: CAPACITY, signalAll: false };
  const device = new RxeQp(nic, rings, { ...request, type: 'rc', onEvent: ignore });
  const sends = new RingWriter(device.sends.ring);
  const receives = new RingWriter(device.receives?.ring as Ring);
  const completions = new RingReader(cq.ring);
  return {
    qp: device.qp,
    postSend(work, inline) {
      pushSend(sends, false, work, inline);
      sends.publish();
    },
    postReceive(work) {
      pushReceive(receives, work);
      receives.publish();
    },
    dropCompletions() {
      while (completions.read() >= 0) completions.release();
      completions.publish();
    },
    destroy() {
      device.destroy();
      cq.destroy();
      file.close();
    },
  };
}
