import { commandOf } from '../os/proc.js';

/** A process that makes calls and owns objects. */
export class Owner {
  /** Of its regions, on all devices of its run. */
  lockedBytes = 0;
  /** It exits with an error. Only a sweep learns that. */
  hasFailed = false;
  private command: string | undefined = undefined;

  /** Without `pid`, it stands for all users of a run that are no stock programs. */
  constructor(readonly pid?: number) {}

  get name(): string {
    this.command ??= this.pid === undefined ? '' : commandOf(this.pid);
    return this.command;
  }
}
