import { fstatSync, ftruncateSync } from 'node:fs';
import { addon, closeDescriptor, SystemError, syscall, trySyscall } from './addon.js';

/** The largest page of any machine that we run on, so that a multiple of it can be mapped on each. */
export const PAGE_BYTES = process.arch === 'x64' ? 4096 : 65_536;

export const addressOf = (array: NodeJS.TypedArray): number => addon.addressOf(array);

export const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** Bytes of this process that both TypeScript and the addon work on. */
export class Arena {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  readonly address: number;

  constructor(source: number | ArrayBufferLike) {
    const buffer = typeof source === 'number' ? new ArrayBuffer(source) : source;
    this.bytes = new Uint8Array(buffer);
    this.view = new DataView(buffer);
    this.address = addressOf(this.bytes);
  }
}

const MFD_CLOEXEC = 1;
const MFD_ALLOW_SEALING = 2;
const F_ADD_SEALS = 1033;
const F_GET_SEALS = 1034;
const SEAL_SIZE_FOR_GOOD = 7;
const PUNCH_HOLE_AND_KEEP_SIZE = 3;

export const createMemoryFile = (name: string): number =>
  syscall('memfd_create', Buffer.from(`${name}\0`), MFD_CLOEXEC | MFD_ALLOW_SEALING);

/** A sparse file in memory that nobody can resize, so that no mapping of it can be made to fault. */
export class SharedMemory {
  constructor(readonly fd: number) {}

  static create(name: string, size: number): SharedMemory {
    const memory = new SharedMemory(createMemoryFile(name));
    try {
      ftruncateSync(memory.fd, size);
      syscall('fcntl', memory.fd, F_ADD_SEALS, SEAL_SIZE_FOR_GOOD);
    } catch (error) {
      memory.close();
      throw error;
    }
    return memory;
  }

  /** Whether another process's file is of this kind, and of this size. */
  static isSealed(fd: number, size: number): boolean {
    const seals = trySyscall('fcntl', fd, F_GET_SEALS);
    return seals >= 0 && (seals & SEAL_SIZE_FOR_GOOD) === SEAL_SIZE_FOR_GOOD && fstatSync(fd).size === size;
  }

  map(offset: number, length: number): ArrayBuffer {
    const mapping = addon.map(this.fd, offset, length);
    if (typeof mapping === 'number') throw new SystemError('mmap', mapping);
    return mapping;
  }

  /** Gives a range's pages back to the system. */
  discard(offset: number, length: number): void {
    syscall('fallocate', this.fd, PUNCH_HOLE_AND_KEEP_SIZE, offset, length);
  }

  close(): void {
    closeDescriptor(this.fd);
  }
}

export const unmap = (mapping: ArrayBuffer): void => addon.unmap(mapping);
