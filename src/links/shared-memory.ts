import type { Clock } from '../model/environment.js';
import { Gid } from '../model/gid.js';
import { errorCodeOf } from '../os/addon.js';
import { softLimit } from '../os/limits.js';
import { closeAll, LocalSocket, type Message, ownUid } from '../os/local-socket.js';
import { Arena, SharedMemory, unmap } from '../os/memory.js';
import { ReadinessSet } from '../os/readiness.js';
import { HEAP_BYTES } from '../os/shared-heap.js';
import { RING_BYTES, RingReader, RingWriter } from './rings.js';

/** Of the greeting and of the rings. NICs of different versions do not find each other, and use datagrams. */
const VERSION = 5;

/** How long an address at which no NIC answered is not tried again. */
const ASK_AGAIN_MS = 1000;

/** Past so many, a NIC talks to further ones in datagrams. */
const MAX_PEERS = 256;

const WAKE = Uint8Array.of(0);

export const nameFor = (address: Gid): string => `verbwire-link/${VERSION}/${ownUid()}/${address}`;

/** Rings leave half of the descriptors to the program. Those are given out from the lowest, so the number tells. */
const isWelcome = (socket: LocalSocket | undefined): boolean =>
  socket?.peer().uid === ownUid() && socket.fd < softLimit('n') / 2;

/**
 * The way to the NICs of the same user in the same network namespace. A NIC that has something to send connects to
 * the peer's local socket, and hands over its own address and a ring. The socket then serves to wake the peer, to
 * hand over the shared heap, and to tell either side that the other has gone.
 */
export class SharedMemoryLinks {
  /** Called from the event loop when frames may wait. */
  onReadable: () => void = () => {};
  /** Gets what was written to a ring that its peer never took. */
  onRefused: (peer: Gid, ring: RingReader) => void = () => {};
  readers: RingReader[] = [];

  private readonly sockets = new ReadinessSet(() => this.onReadable());
  private readonly closers = new Set<() => void>();
  /** By address: its ring, or when to ask again. */
  private readonly peers = new Map<string, RingWriter | number>();
  private lastAddress = Gid.ZERO;
  private lastWriter: RingWriter | undefined = undefined;
  private readonly writers = new Set<RingWriter>();
  /** The peers that it has accepted, with a ring yet or not. */
  private acceptedPeers = 0;
  private stopListening: (() => void) | undefined = undefined;
  private isStarted = false;

  constructor(
    private readonly address: Gid,
    private readonly clock: Clock,
  ) {}

  /** Call this once the NIC has its UDP port, which is what makes the address its own. */
  start(): void {
    this.isStarted = true;
    this.listen();
  }

  /** Nothing if the address is to be reached by datagrams. */
  ringTo(address: Gid): RingWriter | undefined {
    if (this.lastWriter !== undefined && address.equals(this.lastAddress)) return this.lastWriter;
    const known = this.peers.get(address.toString());
    if (typeof known === 'number' && this.clock.now < known) return undefined;
    this.lastAddress = address;
    this.lastWriter = known instanceof RingWriter ? known : this.connect(address);
    return this.lastWriter;
  }

  /** Does the event loop's part, for a caller that polls and never returns to it. */
  pollSockets(): void {
    this.sockets.serveReady();
  }

  trySleep(): boolean {
    for (let index = 0; index < this.readers.length; index++) if (!this.readers[index].trySleep()) return false;
    return true;
  }

  stayAwake(): void {
    for (let index = 0; index < this.readers.length; index++) this.readers[index].stayAwake();
  }

  /** Call this before memory that was sent from may change without an acknowledgement. */
  resolveReferences(): void {
    for (const writer of this.writers) writer.references.resolve();
  }

  close(): void {
    this.isStarted = false;
    this.resolveReferences();
    for (const close of this.closers) close();
  }

  /** Returns how to close the socket. */
  private keep(socket: LocalSocket, onReady: () => void, onClosed?: () => void): () => void {
    const close = (): void => {
      this.closers.delete(close);
      this.sockets.delete(socket.fd);
      socket.close();
      onClosed?.();
    };
    this.closers.add(close);
    this.sockets.add(socket.fd, onReady);
    return close;
  }

  private connect(address: Gid): RingWriter | undefined {
    const name = address.toString();
    const writer =
      this.isStarted && this.writers.size < MAX_PEERS && !address.isMulticast ? this.tryConnect(address) : undefined;
    if (this.peers.size > 16 * MAX_PEERS) this.forgetAbsent();
    this.peers.set(name, writer ?? this.clock.now + ASK_AGAIN_MS);
    return writer;
  }

  private forgetAbsent(): void {
    for (const [name, known] of this.peers) if (typeof known === 'number') this.peers.delete(name);
  }

  /** Datagrams do the same job, so a lack of descriptors or of memory is no error. */
  private tryConnect(address: Gid): RingWriter | undefined {
    let socket: LocalSocket | undefined;
    let memory: SharedMemory | undefined;
    try {
      socket = LocalSocket.connect(nameFor(address));
      if (isWelcome(socket)) memory = SharedMemory.create('verbwire-link', RING_BYTES);
      if (socket && memory) return this.offerRing(socket, address, memory);
    } catch (error) {
      if (errorCodeOf(error) === undefined) throw error;
    } finally {
      memory?.close();
    }
    socket?.close();
    return undefined;
  }

  private offerRing(socket: LocalSocket, address: Gid, memory: SharedMemory): RingWriter {
    const mapping = memory.map(0, RING_BYTES);
    const writer = new RingWriter(
      mapping,
      () => socket.send(WAKE),
      (heap) => socket.send(WAKE, [heap.file.fd]),
    );
    socket.send(this.address.bytes, [memory.fd]);
    this.writers.add(writer);
    // The peer never writes, so the socket is ready only when it has gone.
    const close = this.keep(
      socket,
      () => close(),
      () => {
        this.peers.delete(address.toString());
        if (this.isStarted && !writer.hasReader) {
          this.peers.set(address.toString(), this.clock.now + ASK_AGAIN_MS);
          this.onRefused(address, new RingReader(mapping, this.address));
        }
        this.lastWriter = undefined;
        this.writers.delete(writer);
        unmap(mapping);
      },
    );
    return writer;
  }

  private listen(): void {
    if (!this.isStarted || this.stopListening) return;
    const onClosed = (): void => {
      this.stopListening = undefined;
    };
    try {
      const listener = LocalSocket.listen(nameFor(this.address));
      if (listener) this.stopListening = this.keep(listener, () => this.accept(listener), onClosed);
    } catch (error) {
      if (errorCodeOf(error) === undefined) throw error;
    }
  }

  /** A NIC with no room stops listening, and peers then send datagrams. */
  private accept(listener: LocalSocket): void {
    try {
      while (this.acceptedPeers < MAX_PEERS) {
        const socket = listener.accept();
        if (!socket) return;
        if (isWelcome(socket)) this.serve(socket);
        else socket.close();
      }
    } catch (error) {
      if (errorCodeOf(error) === undefined) throw error;
    }
    this.stopListening?.();
  }

  private serve(socket: LocalSocket): void {
    let reader: RingReader | undefined;
    const onReady = (): void => {
      const message = socket.receive();
      if (message === undefined) return;
      if (message !== 'closed') {
        if (reader) takeHeap(reader, message);
        else reader = this.takeRing(message);
        closeAll(message.fds);
        if (reader) return;
      }
      // What a peer sent before it went still arrives, as datagrams would.
      reader?.finish();
      if (!reader || reader.trySleep()) close();
    };
    const close = this.keep(socket, onReady, () => {
      this.readers = this.readers.filter((other) => other !== reader);
      for (const arena of [reader, reader?.references.heap]) if (arena) unmap(arena.bytes.buffer as ArrayBuffer);
      this.acceptedPeers--;
      this.listen();
    });
    this.acceptedPeers++;
    onReady();
  }

  private takeRing({ data, fds: [fd] }: Message): RingReader | undefined {
    if (data.length !== Gid.ZERO.bytes.length || fd === undefined || !SharedMemory.isSealed(fd, RING_BYTES))
      return undefined;
    try {
      const reader = new RingReader(new SharedMemory(fd).map(0, RING_BYTES), new Gid(data));
      this.readers = [...this.readers, reader];
      return reader;
    } catch {
      return undefined;
    }
  }
}

function takeHeap({ references }: RingReader, { fds: [fd] }: Message): void {
  if (fd === undefined || references.heap || !SharedMemory.isSealed(fd, HEAP_BYTES)) return;
  try {
    references.useHeap(new Arena(new SharedMemory(fd).map(0, HEAP_BYTES)));
  } catch {
    // The peer then goes on copying into the ring.
  }
}
