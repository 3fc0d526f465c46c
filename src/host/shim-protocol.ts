/**
 * What the shim and the daemon say to each other, as in `native/shim/protocol.h`. The shim passes addresses, and the
 * daemon reads commands and writes responses in the program's memory, as a kernel would.
 */
import { bytes, pointer, Struct, u8, u16, u32, u64 } from '../os/struct.js';

export const PROTOCOL_VERSION = 2;

/** The mode by which the shim knows a device's pipe, or a netlink socket, from any other. */
export const DEVICE_MODE = 0o1600;

/** The abstract name of a client's netlink socket is this, and its port id. */
export const NETLINK_NAME = 'verbwire-netlink-';

export const enum RequestKind {
  /**
   * In the place of a hello: a process of the run `file` starts the program whose descriptor it brings, in spite of the
   * `Obstacle` in `length`. `identified` is 1 if an argument names the device's files.
   */
  Obstacle,
  /**
   * `file` is the run, and `address` the request's own. It brings /proc/self/maps and /proc/self/mem.
   * A second one says that the main thread is leaving.
   */
  Hello,
  /** `address` and `length` give a name in /dev/infiniband. */
  Open,
  Write,
  Ioctl,
  /** `address` is the offset. The reply brings a file, and has the offset in that. */
  Map,
  /** The reply brings a new RDMA netlink socket. */
  Netlink,
  /** In the place of a hello: a process of the run `file` is about to read a state or a counter in sysfs. */
  Refresh,
  /** `file` is the inode of a netlink socket. The reply comes once the answer to what was sent on it has begun. */
  AwaitNetlink,
  /** The reply comes once the call log has been read. */
  CatchUp,
  /**
   * It brings a userfaultfd of the process, or has in `length` the errno with which that was refused. With neither,
   * the program wants a mapping for a userfaultfd of its own.
   */
  PageEvents,
  /** The thread `address` has got the signal `length`. With 0, the program has dealt with its last one. */
  Signal,
  /** In a sweep: the process exits with the status `length`. */
  Exit,
  /** A sanitized process runs its destructors. `address` lies in the stack of the thread that does. */
  Unload,
}

export const CRASH_SIGNALS = ['SIGSEGV', 'SIGBUS', 'SIGILL', 'SIGFPE', 'SIGABRT'] as const;

/** Has a thread tell its stack, and stop for good. Linux never sends it. */
export const HALT_SIGNAL = 'SIGSTKFLT';

/** What keeps the shim out of a program. */
export const enum Obstacle {
  None,
  Static,
  Privileged,
  OtherMachine,
  Musl,
  ShimUnreadable,
}

export const enum ReplyAction {
  Done,
  /** Ask again after reading a byte from the device. */
  Wait,
  /** Ask again, with the inode of the descriptor `value` as `identified`. */
  Identify,
  /** Store at `value` the number of the descriptor that came with the reply. */
  Install,
  /** Ask again once each other thread sleeps outside the shim, or has had `value` microseconds of a processor. */
  Yield,
  /** Ask again after `value` microseconds, which are less than a second. */
  Sleep,
  /** Ask again, and send the descriptor `value` along. */
  Lend,
}

/** As `identified`, for a descriptor that is not open. */
export const NO_INODE = 2n ** 64n - 1n;

/** `file` is the inode of the device's pipe. */
export const REQUEST = new Struct('request', {
  kind: u32,
  version: u32,
  file: u64,
  address: pointer,
  length: pointer,
  identified: u64,
});

/** What the shim does around a provider's function. The function's first argument is the object meant here. */
export const enum HookEffect {
  /** Rings the queue pair's slot, if that is allowed. */
  Ring = 1,
  /** Holds the latch's lock during the call, then moves the doorbell words that it wrote to the queue pair's slot. */
  Latch = 2,
  /** After success, sends the command that arms the completion queue, and waits for the daemon. */
  Arm = 4,
  /** For `wr_start`: gives `wr_complete` the effect `Ring`, since a provider may set that pointer again at any time. */
  StartRequests = 8,
  /** Sends that same command before the call, if the call arms for solicited completions only. */
  ArmSolicitedFirst = 16,
  /** After a failure, writes a `REPORT` to the device. `StartRequests` passes this on to `wr_complete`. */
  Report = 32,
  /** For `poll_cq` and `start_poll`: takes a copy that is offered, and if the queue was empty, waits as `WaitingWord` says. */
  Poll = 64,
  StartPoll = 128,
  /** Logs `Posting` before the call and `Posted` after it, and waits until that is read. `StartRequests` passes this on. */
  LogSends = 256,
  /** Logs `Posting` before the call, and `Refused` after a failure. */
  LogReceives = 512,
  /** Logs `Polled` and waits until that is read: for the list that `poll_cq` has filled, or for a queue's current completion. */
  LogPoll = 1024,
  LogCurrent = 2048,
}

/**
 * `pointer` is where the program keeps the function's address. One that is wrapped already is left alone. `Latch` moves
 * `latch_count` words, `latch_stride` bytes apart from the page's start, to the slot's words from `latch_first` on.
 */
export const HOOK = new Struct('hook', { pointer, effects: u32, latch_first: u8, latch_count: u8, latch_stride: u16 });
export const MAX_HOOKS = 8;

/** The code of a command that no kernel has. */
export const REPORT_COMMAND = 0x7fff;

/** It follows a command's header: the arguments of a function that has failed, its hook's `effects`, and its result. */
export const REPORT = new Struct('report', {
  object: pointer,
  second: pointer,
  third: pointer,
  effects: u32,
  result: u32,
});

export const REPLY = new Struct('reply', {
  error: u32,
  action: u32,
  value: u64,
  hooks: bytes(MAX_HOOKS * HOOK.size, HOOK.alignment),
});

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
  Waiting = 2096,
  Offer = 2112,
  End = 2256,
}

/** `struct waiting`, in words. A round is one poll of each of a thread's queues. */
export const enum WaitingWord {
  /** A futex. The daemon raises it when the process has got a completion or a write. */
  Progress,
  /** A `SleepFlag`, and how many threads sleep. */
  Asleep,
  Sleepers,
  HasPolled,
  /** After so many empty rounds a thread pauses. With 0 it never does. */
  Rounds,
  /** A thread that takes this long from poll to poll is doing work, and does not pause. */
  WorkNanoseconds,
  /** So many pauses are yields. The next are sleeps until they add up to this, and the rest yields again. */
  Yields,
  SleepNanoseconds,
  FirstSleepNanoseconds,
  LongestSleepNanoseconds,
  /** How long a thread looks for the reply to a call before it sleeps. */
  ReplyNanoseconds,
  /** 1 if a thread that has woken the daemon should yield to it. */
  YieldsAtDoorbell,
}

/** `struct copy_offer`, in words: the arguments and the result of one `process_vm_readv` or `process_vm_writev`. */
export const enum OfferWord {
  State,
  IsWrite,
  Peer,
  LocalCount,
  RemoteCount,
  Copied,
  Local,
  Remote = 70,
}

export const OFFER_PARTS = 16;

export const enum OfferState {
  None,
  Open,
  Taken,
  Done,
}

/**
 * `struct latch`, in bytes, at offset 0 of a device whose queues all ring the same words of one page. The program would
 * overwrite a word before the daemon saw it, so the shim keeps the last ones of each queue pair in a slot.
 */
export const enum LatchAt {
  Lock = 4096,
  Words = 4160,
  End = 1_052_736,
}

/** Four words of 64 bits. */
export const LATCH_SLOT_BYTES = 32;

export const STACK_FRAMES = 40;
export const LOG_RECORDS = 64;
export const RECORD_COMPLETIONS = 16;
export const DELIVERED_RANGES = 64;

/** `struct call_log`, in words. The reply to a hello brings it as a third file, if the run wants stacks. */
export const enum LogWord {
  /** Counts records, as `Read` does. */
  Written = 0,
  IsUnderValgrind = 1,
  /** AddressSanitizer's. The scale is 0 in a process without it. */
  ShadowScale = 2,
  ShadowOffset = 4,
  /** A futex, and its `SleepFlag`. */
  Read = 16,
  Asleep = 17,
  SpinNanoseconds = 18,
  /** A poll is not logged if all its completions have opcodes in this range. */
  FirstIgnoredOpcode = 19,
  IgnoredOpcodes = 20,
  WantsPageEvents = 21,
  /** Ranges that the shim tells valgrind of after each reply. While they fill their room, it asks for more. */
  DeliveredCount = 22,
  /** In a sweep: a bit for each of `CRASH_SIGNALS`, and the number of `HALT_SIGNAL`. */
  CrashSignals = 23,
  HaltSignal = 24,
  Delivered = 32,
  /** The stack of the request under way. */
  Command = 288,
  Records = 370,
  End = 8960,
}

/** `struct call_stack`, in words: return addresses, from the innermost. */
export const enum StackWord {
  Depth = 0,
  Frames = 2,
}

/** `struct call_record`, in words. `Object` is the address of libibverbs' queue. */
export const enum RecordWord {
  Kind = 0,
  Count = 1,
  Object = 2,
  Stack = 4,
  /** Each is a status, an opcode and a queue pair's number, which is 0 if the queue does not tell it. */
  Completions = 86,
  End = 134,
}

export const enum RecordKind {
  /** `Count` is that of the receives, and 0 for sends. */
  Posting,
  /** Of sends. `Count` is 1 if the call has failed. */
  Posted,
  /** The last `Count` receives were not posted after all. */
  Refused,
  /** `Count` completions. */
  Polled,
}
