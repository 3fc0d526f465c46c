import { addon, checked } from './addon.js';

/** Calls back from the event loop while a descriptor is readable, and once if it fails. Stop it before closing that. */
export class Watcher {
  private handle: number;

  constructor(fd: number, onReady: () => void) {
    this.handle = checked('watch', addon.watchStart(fd, onReady));
  }

  /** Sets whether the watcher keeps the process alive, as it does at first. */
  hold(held: boolean): void {
    if (this.handle !== 0) addon.watchHold(this.handle, held ? 1 : 0);
  }

  stop(): void {
    if (this.handle !== 0) addon.watchStop(this.handle);
    this.handle = 0;
  }
}
