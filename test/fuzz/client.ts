/**
 * A client of the daemon that speaks the shim's protocol itself. It offers a small file as its memory, so a mutated
 * pointer or key can reach nothing but that file.
 */
import assert from 'node:assert/strict';
import { fstatSync, writeSync } from 'node:fs';
import { constants } from 'node:os';
import { socketNameFor } from '../../dist/host/control.js';
import {
  DoorbellWord,
  PROTOCOL_VERSION,
  REPLY,
  REQUEST,
  ReplyAction,
  RequestKind,
} from '../../dist/host/shim-protocol.js';
import * as cm from '../../dist/host/ucma/abi.js';
import { EXTENDED_HEADER, HEADER, IOCTL_ATTRIBUTE, IOCTL_HEADER } from '../../dist/host/uverbs/abi.js';
import { CommandCode } from '../../dist/host/uverbs/command.js';
import { PROVIDER_IN, PROVIDER_OUT } from '../../dist/host/uverbs/ioctl.js';
import { awaitReadable, EventFd } from '../../dist/os/event-fd.js';
import { closeAll, LocalSocket } from '../../dist/os/local-socket.js';
import { createMemoryFile, SharedMemory, unmap } from '../../dist/os/memory.js';
import { alignUp } from '../../dist/os/struct.js';
import { POISON } from './work.js';

const MEMORY_BYTES = 1 << 21;
const PAGE = 4096;
/** Commands under way at once. Each has a slot, with an ioctl's operands in its second half. */
const [SLOTS, SLOT_BYTES] = [128, 1024];
const PATIENCE_SECONDS = 30;
const NOTHING = Buffer.alloc(0);
const ERRNO_NAMES = Object.fromEntries(Object.entries(constants.errno).map(([name, number]) => [number, name]));
const padded = (data) => Buffer.concat([data], alignUp(data.length, 8));

export function awaitMessage(socket) {
  // A signal ends a wait early.
  for (const end = Date.now() + 1000 * PATIENCE_SECONDS; Date.now() < end; awaitReadable([socket.fd], 1)) {
    const message = socket.receive();
    if (message) return message;
  }
  return socket.receive() ?? assert.fail('the daemon hangs');
}

export class Client {
  /** Mutants for each valid command. */
  rate = 0;
  /** Handles and keys that the daemon has given out. */
  known = [];
  #fds = [];
  #mappings = [];
  #ranges = [];
  /** For each command that has no reply yet: whether it is a mutant. */
  #unanswered = [];
  #isBatching = false;

  constructor(address, run, dice, tally) {
    Object.assign(this, { dice, tally, socket: LocalSocket.connect(socketNameFor(address)) });
    const [file, maps] = [SharedMemory.create('fuzzed', MEMORY_BYTES), createMemoryFile('maps')];
    writeSync(maps, `0-${MEMORY_BYTES.toString(16)} rw-p\n`);
    this.#fds.push(this.socket.fd, file.fd, maps);
    this.memory = Buffer.from(this.#map(file.fd, 0, MEMORY_BYTES)).fill(POISON);
    [this.input, this.output] = [SLOTS * SLOT_BYTES, PAGE].map((length) => this.allocate(length).address);
    const hello = { kind: RequestKind.Hello, file: run, address: this.input };
    REQUEST.write(this.memory, this.input, { ...hello, version: PROTOCOL_VERSION });
    const { fds } = this.#ask(hello, [maps, file.fd]);
    this.doorbell = new Int32Array(this.#map(fds[0], 0, 4 * DoorbellWord.End));
  }

  /** Zeroed memory between guards. */
  allocate(length) {
    const address = alignUp(this.#ranges.at(-1)?.[1] ?? 0, PAGE) + PAGE;
    this.#ranges.push([address, address + length]);
    return { address, bytes: this.memory.subarray(address, address + length).fill(0) };
  }

  open(name) {
    this.sync();
    const length = this.memory.write(name, this.input);
    const [fd] = this.#ask({ kind: RequestKind.Open, address: this.input, length }).fds;
    return { fd, inode: fstatSync(fd, { bigint: true }).ino };
  }

  map({ inode }, offset, length) {
    const { fds, value, error } = this.#ask({ kind: RequestKind.Map, file: inode, address: offset });
    return error ? undefined : this.#map(fds[0], Number(value), length);
  }

  /** The commands of `action` do not wait for their replies, and so return false. */
  batch(action) {
    this.#isBatching = true;
    action();
    this.#isBatching = false;
  }

  /** Waits for all replies. */
  sync() {
    for (const isMutant of this.#unanswered.splice(0)) {
      const { error } = this.#receive();
      if (isMutant) this.tally.add(error ? `mutant refused with ${ERRNO_NAMES[error]}` : 'mutant obeyed');
    }
  }

  /** The daemon notices at the next command. */
  ring(slot) {
    Atomics.or(this.doorbell, DoorbellWord.Rung + ((slot >> 5) & 1023), 1 << slot);
    Atomics.or(this.doorbell, DoorbellWord.Middle + ((slot >> 10) & 31), 1 << (slot >> 5));
    Atomics.or(this.doorbell, DoorbellWord.Top, 1 << (slot >> 10));
  }

  /** A uverbs command, by `write` or inside an ioctl. Returns the fields of `answer`, and the provider's part as `rest`. */
  verb(file, code, layout, fields, answer, provider = NOTHING, tail = NOTHING) {
    const core = padded(Buffer.concat([layout.encode({ response: this.output, ...fields }), tail]));
    const size = answer ? alignUp(answer.size, code >= CommandCode.Extended ? 8 : 4) : 0;
    const isDone = this.dice.chance(0.3)
      ? this.method(file, 0, 0, [
          [0, core],
          [1, { address: this.output, length: size }],
          [2, code],
          [PROVIDER_IN, provider],
          [PROVIDER_OUT, { address: this.output + size, length: 256 }],
        ])
      : this.#call(file, RequestKind.Write, this.#frame(code, core, padded(provider), size));
    const data = Buffer.from(this.memory.subarray(this.output, this.output + size + 256));
    if (isDone && answer) this.known[this.dice.below(Math.min(this.known.length + 1, 64))] = data.readUInt32LE();
    return isDone && { ...answer?.read(data), rest: data.subarray(size) };
  }

  /** An attribute is `[id, value]`, with a number, bytes, or room for output. Returns what stands in the first afterwards. */
  method(file, object_id, method_id, attributes) {
    const build = (operandsAt) => {
      let operands = NOTHING;
      const list = attributes.map(([attr_id, value]) => {
        const data = Buffer.alloc(8);
        const isNumber = typeof value === 'number';
        if (value.length <= 8 && Buffer.isBuffer(value)) data.set(value);
        else data.writeUInt32LE(isNumber ? value : (value.address ?? operandsAt + operands.length));
        if (value.length > 8 && Buffer.isBuffer(value)) operands = padded(Buffer.concat([operands, value]));
        return IOCTL_ATTRIBUTE.encode({ attr_id, len: isNumber ? 8 : value.length, flags: 1, data });
      });
      const length = IOCTL_HEADER.size + list.length * IOCTL_ATTRIBUTE.size;
      const header = IOCTL_HEADER.encode({ length, object_id, method_id, num_attrs: list.length });
      return [Buffer.concat([header, ...list]), operands];
    };
    const isDone = this.#call(file, RequestKind.Ioctl, build);
    return isDone && { handle: this.memory.readUInt32LE(this.slot + IOCTL_HEADER.size + IOCTL_ATTRIBUTE.offsets.data) };
  }

  cm(file, cmd, layout, fields, answer) {
    const header = cm.HEADER.encode({ cmd, in: layout.size, out: answer?.size ?? 0 });
    const command = Buffer.concat([header, layout.encode({ response: this.output, ...fields })]);
    return this.#call(file, RequestKind.Write, command) && { ...answer?.read(this.memory, this.output) };
  }

  /** The caller closes it. */
  openNetlink() {
    this.#ask({ kind: RequestKind.Netlink });
    return new LocalSocket(this.#fds.pop());
  }

  /** Mutated commands name any place for a response or a region, so this holds only without them. */
  checkGuards() {
    const copy = Buffer.from(this.memory);
    for (const [start, end] of this.#ranges) copy.fill(POISON, start, end);
    assert.ok(copy.equals(Buffer.alloc(MEMORY_BYTES, POISON)), 'the daemon wrote outside regions and rings');
  }

  close() {
    closeAll(this.#fds);
    for (const mapping of this.#mappings) unmap(mapping);
  }

  #map(fd, offset, length) {
    this.#mappings.push(new SharedMemory(fd).map(offset, length));
    return this.#mappings.at(-1);
  }

  #frame(command, core, provider, answerBytes) {
    const length = HEADER.size + core.length + provider.length;
    if (command < CommandCode.Extended) {
      const out_words = answerBytes && answerBytes / 4 + 64;
      return Buffer.concat([HEADER.encode({ command, in_words: length / 4, out_words }), core, provider]);
    }
    const header = HEADER.encode({ command, in_words: core.length / 8, out_words: answerBytes / 8 });
    const more = { response: this.output, provider_in_words: provider.length / 8, provider_out_words: 32 };
    return Buffer.concat([header, EXTENDED_HEADER.encode(more), core, provider]);
  }

  /** Mutants go first. One that is obeyed may stand in for the real command, so that odd objects get used. */
  #call(file, kind, command) {
    const { dice, rate } = this;
    const build = Buffer.isBuffer(command) ? () => [Buffer.from(command), NOTHING] : command;
    const buildMutant = (operandsAt) => {
      const parts = build(operandsAt);
      dice.mutate(parts[parts[1].length > 0 ? dice.below(2) : 0], { known: this.known });
      if (dice.chance(0.03)) parts[0] = Buffer.concat([parts[0]], dice.below(parts[0].length + 16));
      this.tally.add('commands');
      return parts;
    };
    for (let left = dice.about(rate); left > 0; left--) this.#post(file, kind, buildMutant, true);
    if (!this.#isBatching)
      return (rate > 0 && dice.chance(0.1) && this.#run(file, kind, buildMutant)) || this.#run(file, kind, build);
    this.#post(file, kind, build, false);
    return false;
  }

  #post(file, kind, build, isMutant) {
    this.#send(this.#place(file, kind, build));
    this.#unanswered.push(isMutant);
  }

  #run(file, kind, build) {
    const request = this.#place(file, kind, build);
    let reply = this.#ask(request);
    if (reply.action === ReplyAction.Identify && this.#fds.includes(Number(reply.value))) {
      request.identified = fstatSync(Number(reply.value), { bigint: true }).ino;
      reply = this.#ask(request);
    }
    if (reply.action === ReplyAction.Lend) {
      this.#fds.push(new EventFd().fd);
      reply = this.#ask(request, [this.#fds.at(-1)]);
    }
    if (reply.action === ReplyAction.Install) this.installed = reply.fds[0];
    return reply.error === 0 && (reply.action === ReplyAction.Done || reply.action === ReplyAction.Install);
  }

  #place({ inode }, kind, build) {
    if (this.#unanswered.length === SLOTS) this.sync();
    this.slot = this.input + this.#unanswered.length * SLOT_BYTES;
    const [command, operands] = build(this.slot + SLOT_BYTES / 2);
    this.memory.set(command, this.slot);
    this.memory.set(operands, this.slot + SLOT_BYTES / 2);
    return { kind, file: inode, address: this.slot, length: command.length };
  }

  #ask(request, fds) {
    this.#send(request, fds);
    this.sync();
    return this.#receive();
  }

  #send(request, fds) {
    assert.ok(this.socket.send(REQUEST.encode({ ...request, version: PROTOCOL_VERSION }), fds), 'the daemon has died');
  }

  #receive() {
    const message = awaitMessage(this.socket);
    assert.notEqual(message, 'closed', 'the daemon has died');
    this.#fds.push(...message.fds);
    return { ...REPLY.read(message.data), fds: message.fds };
  }
}
