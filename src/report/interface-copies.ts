import { LinkType } from '../wire/capture/link-layer.js';
import type { CapturedPacket } from '../wire/capture/packet.js';
import { Cache } from './cache.js';
import type { CapturedFrame } from './captured-frame.js';
import type { Datagram } from './datagram.js';

/** In microseconds: how long a packet may take to the next interface, and from a device to the bond above it. */
const LONGEST_HOP = 1e6;
const LONGEST_HANDOVER = 100;
const COOKED_INTERFACE_AT = 4;

/** Finds the copies that `tcpdump -i any` records at each interface. A retransmission uses the same interface. */
export class InterfaceCopies {
  private readonly seen = new Cache<{ place: number; time: number; number: number }>(16_384);

  isCopy(frame: CapturedFrame, record: CapturedPacket, { link }: Datagram): boolean {
    const { linkType, index } = record.interface;
    const device = linkType === LinkType.LinuxCooked2 ? record.view.getUint32(record.offset + COOKED_INTERFACE_AT) : 0;
    const place = (device * 65_536 + index) * 2 + (link.direction === 'out' ? 1 : 0);
    const { fingerprint, time, number } = frame;
    const earlier = this.seen.get(fingerprint);
    if (earlier && !frame.comment) {
      const elapsed = Math.abs(time - earlier.time);
      // The older cooked header does not name its interface.
      const isHandedOver =
        linkType === LinkType.LinuxCooked && number === earlier.number + 1 && elapsed < LONGEST_HANDOVER;
      if (isHandedOver) earlier.number = number;
      if (isHandedOver || (place !== earlier.place && elapsed < LONGEST_HOP)) return true;
    }
    this.seen.set(fingerprint, { place, time, number });
    return false;
  }
}
