import type { QpChanges } from '../../../model/attributes.js';
import type { ConnectionEvent, Offer, ProviderCmId, SocketAddress } from '../../../model/connection-manager.js';
import type { ConnectionNotice } from './objects.js';
import type { Id } from './protocol.js';
import { Handle, type NicThread } from './thread.js';

export class WorkerCmId extends Handle<ProviderCmId> implements ProviderCmId {
  onEvent: (event: ConnectionEvent) => void = () => {};
  source: SocketAddress | undefined = undefined;
  destination: SocketAddress | undefined = undefined;
  private isDestroyed = false;

  constructor(thread: NicThread, id: Id) {
    super(thread, id);
    thread.listeners.set(id, (notice: ConnectionNotice) => this.hear(notice));
  }

  listen(address: SocketAddress): void {
    this.use('listen', address);
    this.readAddresses();
  }

  resolve(destination: SocketAddress): void {
    this.use('resolve', destination);
  }

  qpChanges(state: 'init' | 'rtr' | 'rts'): QpChanges {
    return this.use('qpChanges', state);
  }

  connect(offer: Offer): void {
    this.use('connect', offer);
  }

  establish(): void {
    this.use('establish');
  }

  accept(offer: Offer): void {
    this.use('accept', offer);
  }

  reject(privateData: Uint8Array): void {
    this.use('reject', privateData);
  }

  disconnect(): void {
    this.use('disconnect');
  }

  override destroy(): void {
    if (this.isDestroyed) return;
    this.isDestroyed = true;
    super.destroy();
  }

  private hear(notice: ConnectionNotice): void {
    if (notice.type === 'request') {
      const id = new WorkerCmId(this.thread, notice.id);
      id.readAddresses();
      // The request crossed the end of its listener.
      if (this.isDestroyed) id.destroy();
      else this.onEvent({ ...notice, id });
    } else if (!this.isDestroyed) {
      if (notice.type === 'resolved') this.readAddresses();
      this.onEvent(notice);
    }
  }

  private readAddresses(): void {
    this.source = this.use('source');
    this.destination = this.use('destination');
  }
}
