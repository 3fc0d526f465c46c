import { VerbsError } from '../model/errors.js';
import { OWN_SPACE } from '../model/extents.js';
import type { AddressSpace } from '../nic/seam.js';
import { AS_PROTECTED, copyNow, memoryFiles, spaceOfMemoryFile } from '../os/copy.js';
import { closeAll } from '../os/local-socket.js';
import { firstReadableAddress, isMapped } from '../os/mappings.js';
import { addressOf } from '../os/memory.js';
import type { ProcessChecks } from './sanitizer/process-checks.js';

const probe = new Uint8Array(1);

const MAPPINGS_PER_TURN = 256;

/** Ends a call before it has changed anything. The daemon serves others, and then makes the call again. */
export class Unfinished {}

const fault = (address: number, length: number, why: string): VerbsError =>
  new VerbsError('EFAULT', `the ${length} bytes at 0x${address.toString(16)} ${why}`);

/** The same memory for regions with on-demand paging, which follow the protection that a page has now. */
class PagedMemory implements AddressSpace {
  constructor(private readonly memory: ProcessMemory) {}

  get id(): number {
    const { id } = this.memory;
    return id > 0 ? id + AS_PROTECTED : id;
  }

  get isReachable(): boolean {
    return this.memory.isReachable;
  }

  get checks(): ProcessChecks | undefined {
    return this.memory.checks;
  }

  hasEnded(): boolean {
    return this.memory.hasEnded();
  }
}

/** A client's memory. It is reached by its process id where the kernel allows that, and else through /proc/PID/mem. */
export class ProcessMemory implements AddressSpace {
  isReachable = true;
  /** Absent unless its run is sanitized. */
  checks: ProcessChecks | undefined = undefined;
  readonly onDemand: AddressSpace = new PagedMemory(this);
  /** Those of the call under way: how far each has come, or its result. */
  private readonly mappedChecks = new Map<string, Generator<void, boolean> | boolean>();

  private constructor(
    public id: number,
    private readonly fds: readonly number[],
  ) {}

  /** Picks the first method of access that finds `known` at `address`, and can write there. `fds` are maps and mem. */
  static reach(pid: number, fds: readonly number[], address: number, known: Buffer): ProcessMemory | undefined {
    const spaces = [...(pid > 0 ? [pid] : []), ...fds.slice(1, 2).map(spaceOfMemoryFile)];
    const ways = spaces.map((id) => new ProcessMemory(id, fds));
    // A process that was killed during its hello has no memory left, which is no reason to warn.
    const isDead = (): boolean => fds.length > 0 && firstReadableAddress(fds[0]) === undefined;
    return ways.find((memory) => memory.holds(address, known)) ?? (isDead() ? ways[0] : undefined);
  }

  /** The descriptor of /proc/PID/mem, if the process sent one. Unlike an id, it can never come to mean another. */
  get fd(): number | undefined {
    return this.fds[1];
  }

  /** The same of /proc/PID/maps. */
  get maps(): number | undefined {
    return this.fds[0];
  }

  read(address: number, length: number): Buffer {
    // A part of Node's pool costs far less than a buffer of its own. None of it is shown unless all was read.
    const data = Buffer.allocUnsafe(length);
    if (!copyNow(this.id, address, OWN_SPACE, addressOf(data), length)) throw fault(address, length, 'cannot be read');
    return data;
  }

  write(address: number, data: Uint8Array): void {
    const { length } = data;
    if (!copyNow(OWN_SPACE, addressOf(data), this.id, address, length))
      throw fault(address, length, 'cannot be written');
    this.checks?.onDelivered(address, length);
  }

  /** Refuses what the kernel could not pin. From then on, copies reach the process's pages whatever their protection. */
  checkMapped(address: number, length: number, forWriting: boolean): void {
    const { fd, id } = this;
    const file = fd === undefined ? id : spaceOfMemoryFile(fd);
    if (id > 0 && id !== file) memoryFiles.set(id, file);
    const isBacked = (at: number): boolean => copyNow(file, at, OWN_SPACE, addressOf(probe), probe.length);
    if (this.fds.length === 0) return;
    const name = `${address} ${length} ${forWriting}`;
    let check = this.mappedChecks.get(name) ?? isMapped(this.fds[0], address, address + length, forWriting, isBacked);
    for (let left = MAPPINGS_PER_TURN; left > 0 && typeof check === 'object'; left--)
      check = check.next().value ?? check;
    this.mappedChecks.set(name, check);
    if (typeof check === 'object') throw new Unfinished();
    if (check) return;
    throw fault(
      address,
      length,
      `are not all mapped for ${forWriting ? 'writing' : 'reading'}, or pass the end of a file`,
    );
  }

  endCall(): void {
    this.mappedChecks.clear();
  }

  /** A dying process loses its memory a moment before its descriptors. Then no page of it can be read. */
  hasEnded(): boolean {
    if (!this.isReachable || this.fds.length === 0) return !this.isReachable;
    const address = firstReadableAddress(this.fds[0]);
    return address === undefined || !copyNow(this.id, address, OWN_SPACE, addressOf(probe), probe.length);
  }

  /** A process id leads to no memory once the main thread has left, although other threads go on. */
  doWithoutProcessId(): void {
    this.forgetFile();
    if (this.fd !== undefined) this.id = spaceOfMemoryFile(this.fd);
  }

  close(): void {
    this.isReachable = false;
    this.checks?.close();
    this.forgetFile();
    closeAll(this.fds);
  }

  /** After `exec`, the id may be another client's already. */
  private forgetFile(): void {
    if (this.fd !== undefined && memoryFiles.get(this.id) === spaceOfMemoryFile(this.fd)) memoryFiles.delete(this.id);
  }

  private holds(address: number, known: Buffer): boolean {
    try {
      if (!this.read(address, known.length).equals(known)) return false;
      this.write(address, known);
      return true;
    } catch {
      return false;
    }
  }
}
