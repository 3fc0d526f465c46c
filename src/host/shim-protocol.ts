/**
 * What the shim and the daemon say to each other, as in `native/shim/protocol.h`. The shim passes addresses, and the
 * daemon reads commands and writes responses in the program's memory, as a kernel would.
 */
import { pointer, Struct, u32, u64 } from '../os/struct.js';

export const PROTOCOL_VERSION = 1;

/** The mode by which the shim knows a device's pipe from any other. */
export const DEVICE_MODE = 0o1600;

export const enum RequestKind {
  /** `file` is the run, and `address` the request's own. It brings /proc/self/maps and /proc/self/mem. */
  Hello = 1,
  /** `address` and `length` give a name in /dev/infiniband. */
  Open,
  Write,
  Ioctl,
  /** `address` is the offset. The reply brings a file, and has the offset in that. */
  Map,
}

export const enum ReplyAction {
  Done,
  /** Ask again after reading a byte from the device. */
  Wait,
  /** Ask again, with the inode of the descriptor `value` as `identified`. */
  Identify,
  /** Store at `value` the number of the descriptor that came with the reply. */
  Install,
}

/** `file` is the inode of the device's pipe. */
export const REQUEST = new Struct('request', {
  kind: u32,
  version: u32,
  file: u64,
  address: pointer,
  length: pointer,
  identified: u64,
});

export const REPLY = new Struct('reply', { error: u32, action: u32, value: u64 });

/** A queue pair's handle is its slot in the doorbell page. */
export const DOORBELL_SLOTS = 32_768;

/** `struct doorbell`, in words. A bit of one level says that a word of the next has a bit set. */
export const enum DoorbellWord {
  /** The first to clear it wakes the daemon. */
  Sleeping = 0,
  Top = 1,
  Middle = 2,
  Rung = 34,
  /** The shim rings only these slots. For any other it asks the daemon, which can refuse the post. */
  Allowed = 1058,
  End = 2082,
}
