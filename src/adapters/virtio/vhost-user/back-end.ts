import type { Attachment, AttachmentHost } from '../../../host/daemon/attachments.js';
import { checkRange, invalid } from '../../../model/errors.js';
import { hex } from '../../../model/text.js';
import { EventFd, isEventFd } from '../../../os/event-fd.js';
import { closeAll, MAX_DESCRIPTORS } from '../../../os/local-socket.js';
import type { StreamSocket } from '../../../os/stream-socket.js';
import { Watcher } from '../../../os/watch.js';
import { type DeviceHost, VirtioDevice } from '../device/device.js';
import { CONTROL_QUEUE, MAX_QUEUE_SIZE, QUEUE_COUNT, VirtioFeature, wrap } from '../layout.js';
import type { GuestLimits } from '../limits.js';
import {
  CONFIG,
  CONFIG_MIGRATES,
  Code,
  encodeMessage,
  HAS_PROTOCOL_FEATURES,
  HeaderFlag,
  MEMORY_REGION,
  MEMORY_TABLE,
  type Message,
  MessageReader,
  NO_DESCRIPTOR,
  ProtocolFeature,
  RING_ADDRESSES,
  RING_INDEX_MASK,
  RING_STATE,
  WORD,
} from './protocol.js';
import { RingSetup } from './ring-setup.js';

const FEATURES = Object.values(VirtioFeature).reduce((all, bit) => all | bit, HAS_PROTOCOL_FEATURES);
const PROTOCOL_FEATURES = Object.values(ProtocolFeature).reduce((all, bit) => all | bit);
const CONFIG_BYTES = 256;

type BackEndHost = AttachmentHost & Pick<DeviceHost, 'limits'>;

function parse<Values>(layout: { size: number; read(data: Buffer): Values }, payload: Buffer): Values {
  if (payload.length < layout.size) throw invalid(`it has ${payload.length} bytes, and needs ${layout.size}`);
  return layout.read(payload);
}

function checkOffered(payload: Buffer, offered: bigint): bigint {
  const { value } = parse(WORD, payload);
  if (value & ~offered) throw invalid(`the features ${hex(value & ~offered)} were not offered`);
  return value;
}

/** Serves one front end with a device of its own. One that breaks the protocol is disconnected. */
class BackEnd implements Attachment {
  private readonly device: VirtioDevice;
  private readonly rings: readonly RingSetup[];
  private readonly reader: MessageReader;
  private readonly watcher: Watcher;
  private features = 0n;
  private readonly config = Buffer.alloc(CONFIG_BYTES);

  constructor(
    private readonly socket: StreamSocket,
    private readonly host: BackEndHost,
  ) {
    this.watcher = new Watcher(socket.fd, () => this.receive());
    this.reader = new MessageReader(socket);
    this.device = new VirtioDevice({ ...host, onFailure: (why) => this.onFailure(why) });
    this.rings = this.device.queues.map((_, index) => new RingSetup(this.device, index, host));
    this.config.writeUInt32LE(host.limits.maxCq);
  }

  get queuePairs(): Attachment['queuePairs'] {
    return this.device.queuePairs;
  }

  close(): void {
    this.watcher.stop();
    for (const ring of this.rings) ring.close();
    this.device.close();
    this.reader.close();
    this.socket.close();
    this.host.onClosed();
  }

  /** One message at a time, so that a front end which never stops sending starves nobody. */
  private receive(): void {
    try {
      const message = this.reader.read();
      if (message === undefined || (message !== 'closed' && this.serve(message))) return;
    } catch (error) {
      this.host.warn(`a front end was disconnected: ${(error as Error).message}`);
    }
    this.close();
  }

  /** False if the front end does not take the reply. */
  private serve(message: Message): boolean {
    const { code, flags } = message;
    const reply = (payload: Buffer): boolean => this.socket.send(encodeMessage(code, HeaderFlag.Reply, payload));
    const acknowledge = (value: number): boolean => !(flags & HeaderFlag.NeedsReply) || reply(WORD.encode({ value }));
    try {
      if (code === Code.SetConfig) return acknowledge(this.writeConfig(message.payload) ? 0 : 1);
      const answer = this.execute(message);
      return answer ? reply(answer) : acknowledge(0);
    } catch (error) {
      acknowledge(1);
      throw invalid(`message ${code}${Code[code] ? ` (${Code[code]})` : ''}: ${(error as Error).message}`);
    } finally {
      closeAll(message.fds);
    }
  }

  private execute(message: Message): Buffer | undefined {
    switch (message.code) {
      case Code.GetFeatures:
        return WORD.encode({ value: FEATURES });
      case Code.GetProtocolFeatures:
        return WORD.encode({ value: PROTOCOL_FEATURES });
      case Code.GetQueueNum:
        return WORD.encode({ value: QUEUE_COUNT });
      case Code.GetConfig:
        return this.readConfig(message.payload);
      case Code.GetVringBase: {
        const { index } = parse(RING_STATE, message.payload);
        this.ringAt(index).stop();
        return RING_STATE.encode({ index, value: this.rings[index].base });
      }
      default:
        this.change(message);
        return undefined;
    }
  }

  private change(message: Message): void {
    const { code, payload } = message;
    switch (code) {
      case Code.SetOwner:
      // It is deprecated, and the specification advises to ignore it.
      case Code.ResetOwner:
        break;
      case Code.SetFeatures:
        this.setFeatures(checkOffered(payload, FEATURES));
        break;
      case Code.SetProtocolFeatures:
        checkOffered(payload, PROTOCOL_FEATURES);
        break;
      case Code.ResetDevice:
        this.reset();
        break;
      case Code.SetMemTable:
        this.setMemory(message);
        break;
      case Code.SetVringAddr: {
        const { index, ...addresses } = parse(RING_ADDRESSES, payload);
        this.ringAt(index).addresses = addresses;
        this.rings[index].relocate();
        this.rings[index].update();
        break;
      }
      case Code.SetVringNum:
      case Code.SetVringBase:
      case Code.SetVringEnable:
        this.setRingState(message);
        break;
      case Code.SetVringKick:
      case Code.SetVringCall:
      case Code.SetVringErr:
        this.setRingDescriptor(message);
        break;
      default:
        throw invalid('this back end has no such message');
    }
  }

  private ringAt(index: number): RingSetup {
    return this.rings[checkRange('the index of a virtqueue', index, 0, QUEUE_COUNT - 1)];
  }

  private setFeatures(features: bigint): void {
    this.features = features;
    for (const ring of this.rings) {
      ring.hasEventIndex = (features & VirtioFeature.EventIndex) !== 0n;
      if (!(features & HAS_PROTOCOL_FEATURES)) ring.isEnabled = true;
      ring.relocate();
      ring.update();
    }
  }

  private reset(): void {
    for (const ring of this.rings) {
      ring.stop();
      ring.base = 0;
      ring.isEnabled = false;
    }
    this.device.reset();
  }

  private setMemory({ payload, fds }: Message): void {
    const count = checkRange('the number of regions', parse(MEMORY_TABLE, payload).count, 0, MAX_DESCRIPTORS);
    if (fds.length !== count) throw invalid(`${count} regions came with ${fds.length} descriptors`);
    const regionAt = (index: number): Buffer => payload.subarray(MEMORY_TABLE.size + index * MEMORY_REGION.size);
    this.device.memory.replace(fds.map((fd, index) => ({ ...parse(MEMORY_REGION, regionAt(index)), fd })));
    fds.length = 0;
    // If a ring is lost, the front end is disconnected before anything can touch the old memory.
    for (const ring of this.rings) ring.relocate();
  }

  private setRingState({ code, payload }: Message): void {
    const { index, value } = parse(RING_STATE, payload);
    const ring = this.ringAt(index);
    if (code === Code.SetVringEnable) {
      ring.isEnabled = value !== 0;
    } else if (ring.isRunning) {
      const present = code === Code.SetVringNum ? ring.size : this.device.queues[index].nextAvailable;
      if (value !== present) throw invalid(`virtqueue ${index} is running`);
    } else if (code === Code.SetVringBase) {
      ring.base = wrap(value);
    } else {
      if (value & (value - 1)) throw invalid(`the size of a virtqueue is ${value}; it must be a power of two`);
      ring.size = checkRange('the size of a virtqueue', value, 1, MAX_QUEUE_SIZE);
    }
    ring.update();
  }

  /** Any other kind of descriptor could block the NIC, or keep it spinning. */
  private setRingDescriptor({ code, payload, fds }: Message): void {
    const { value } = parse(WORD, payload);
    const ring = this.ringAt(Number(value & RING_INDEX_MASK));
    const isKick = code === Code.SetVringKick;
    const hasNone = (value & NO_DESCRIPTOR) !== 0n;
    if (!hasNone && (fds.length !== 1 || !isEventFd(fds[0]))) throw invalid('it must bring one eventfd or pipe');
    const descriptor = hasNone ? undefined : new EventFd(fds.pop());
    ring.setDescriptor(isKick ? 'kick' : code === Code.SetVringCall ? 'call' : 'error', descriptor);
    if (isKick && !(this.features & HAS_PROTOCOL_FEATURES)) ring.isEnabled = true;
    ring.update();
  }

  /** An empty reply says that the range does not exist. */
  private readConfig(payload: Buffer): Buffer {
    const { offset, size } = parse(CONFIG, payload);
    if (offset + size > CONFIG_BYTES) return Buffer.alloc(0);
    return Buffer.concat([payload.subarray(0, CONFIG.size), this.config.subarray(offset, offset + size)]);
  }

  /** A guest's write causes this message, so a refusal ends no connection. */
  private writeConfig(payload: Buffer): boolean {
    const { offset, size, flags } = parse(CONFIG, payload);
    const isTaken = flags === CONFIG_MIGRATES && offset + size <= CONFIG_BYTES && CONFIG.size + size <= payload.length;
    if (isTaken) payload.copy(this.config, offset, CONFIG.size, CONFIG.size + size);
    else
      this.host.run.explain(`vhost-user SET_CONFIG refused: the ${CONFIG_BYTES} bytes of configuration are read-only`);
    return isTaken;
  }

  private onFailure(why: string): void {
    this.rings[CONTROL_QUEUE].reportError();
    this.host.warn(`a guest's device needs a reset: ${why}`);
  }
}

export const attach = (socket: StreamSocket, host: AttachmentHost, limits: object): Attachment =>
  new BackEnd(socket, { ...host, limits: limits as GuestLimits });
