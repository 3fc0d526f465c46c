import { Status } from '../model/codes.js';
import type { Packet } from '../wire/packet.js';
import { FOREIGN_HANDLE } from './causes.js';
import { type Request, Requester } from './requester.js';

/** UC: a request is complete once its last packet has left. */
export class UnreliableRequester extends Requester {
  transmit(budget: number): number {
    let sent = 0;
    while (sent < budget) {
      const request = this.nextToSend();
      if (request === undefined) break;
      const packet = this.draftData(request, budget - sent);
      if (packet === undefined) continue;
      this.sendDraft(request, packet.count);
      sent += packet.count;
      if (this.current !== request) this.retire(Status.Success);
    }
    return sent;
  }
}

/** UD: each request is one packet, and names its own destination. */
export class DatagramRequester extends UnreliableRequester {
  protected override packetsOf(): number {
    return 1;
  }

  protected override draftData(request: Request): Packet | undefined {
    const { port } = this;
    const packet = super.draftData(request, 1);
    if (packet === undefined) return undefined;
    const mtu = port.addressDatagram(packet, request);
    if (request.length > mtu) {
      if (mtu < 0) request.fail(Status.LocalQpOperation, FOREIGN_HANDLE);
      else
        request.fail(
          Status.LocalLength,
          `it has ${request.length} bytes, and a datagram carries at most the MTU, ${mtu}`,
        );
      return undefined;
    }
    packet.qpn = request.remoteQpn & 0xffffff;
    // A Q_Key with its top bit set stands for the queue pair's own.
    packet.qkey = request.remoteQkey < 0 ? port.attributes.qkey | 0 : request.remoteQkey;
    packet.sourceQpn = port.number;
    return packet;
  }
}
