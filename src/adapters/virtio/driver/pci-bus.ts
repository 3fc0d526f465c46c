/** The virtio-pci transport, driven from a guest's user space. No interrupt reaches there, so it polls on a timer. */
import { VerbsError } from '../../../model/errors.js';
import { TWO_TO_32 } from '../../../model/work.js';
import { LocalSocket } from '../../../os/local-socket.js';
import { addressOf, SharedMemory, unmap } from '../../../os/memory.js';
import { PciDevice } from '../../../os/pci.js';
import { COMPACTION_SETTING, lockedPagesMove, lockPages } from '../../../os/physical-memory.js';
import { alignUp } from '../../../os/struct.js';
import { BORROWED_CLASS, DEVICE_ID, DescriptorAt, PAGE, QUEUE_COUNT, VirtioFeature } from '../layout.js';
import { type Bus, type BusListener, DmaArea } from './bus.js';
import { DriverQueue } from './virtqueue.js';

const VIRTIO_VENDOR = 0x1af4;
const FIRST_MODERN_DEVICE = 0x1040;
const BLOCK_DEVICE_ID = 2;

const VENDOR_CAPABILITY = 9;
const FEATURES = VirtioFeature.Version1 | VirtioFeature.EventIndex;
/** User space is given memory by the page, so no part of a virtqueue may need more than one. */
const LARGEST_QUEUE = PAGE / DescriptorAt.End;
const LOOK_MS = { awaited: 1, idle: 50, blocked: 0.05 };

const enum CapabilityAt {
  Type = 3,
  Bar = 4,
  Offset = 8,
  Length = 12,
  NotifyMultiplier = 16,
}

const enum CapabilityType {
  Common = 1,
  Notify = 2,
}

const enum CommonAt {
  DeviceFeatureSelect = 0,
  DeviceFeature = 4,
  DriverFeatureSelect = 8,
  DriverFeature = 12,
  QueueCount = 18,
  Status = 20,
  QueueSelect = 22,
  QueueSize = 24,
  QueueEnable = 28,
  QueueNotifyOffset = 30,
  QueueDescriptors = 32,
  QueueAvailable = 40,
  QueueUsed = 48,
}

const enum DeviceStatus {
  Reset = 0,
  Found = 3,
  DriverOk = 4,
  FeaturesOk = 8,
}

/** A register must be read and written in its own width, which typed arrays do and a DataView need not. */
class Registers {
  readonly u8: Uint8Array;
  readonly u16: Uint16Array;
  readonly u32: Uint32Array;

  constructor(
    readonly bar: ArrayBuffer,
    readonly capability: Buffer,
  ) {
    const offset = capability.readUInt32LE(CapabilityAt.Offset);
    const length = capability.readUInt32LE(CapabilityAt.Length);
    this.u8 = new Uint8Array(bar, offset, length);
    this.u16 = new Uint16Array(bar, offset, length >> 1);
    this.u32 = new Uint32Array(bar, offset, length >> 2);
  }
}

/** One with the RDMA device's own ID, or QEMU's vhost-user block device standing in for it. */
function isRdmaDevice(device: PciDevice): boolean {
  if (device.id('vendor') !== VIRTIO_VENDOR) return false;
  const id = device.id('device') - FIRST_MODERN_DEVICE;
  return id === DEVICE_ID || (id === BLOCK_DEVICE_ID && device.id('class') >> 8 === BORROWED_CLASS);
}

export const findPciDevices = (): PciDevice[] => PciDevice.list().filter(isRdmaDevice);

const sleeper = new Int32Array(new SharedArrayBuffer(4));

export class PciBus implements Bus {
  queueSize = LARGEST_QUEUE;
  listener: BusListener | undefined = undefined;
  private readonly queues: DriverQueue[] = [];
  private readonly mappings: ArrayBuffer[] = [];
  private readonly lock: LocalSocket;
  private common: Registers | undefined = undefined;
  private timer: NodeJS.Timeout | undefined = undefined;

  constructor(private readonly device: PciDevice) {
    if (process.geteuid?.() !== 0)
      throw new VerbsError('EACCES', `only root can drive the PCI device ${device.address}`);
    if (lockedPagesMove()) {
      throw new VerbsError(
        'EIO',
        `the kernel may move pages under the device; first run: echo 0 > ${COMPACTION_SETTING}`,
      );
    }
    const lock = LocalSocket.listen(`verbwire/pci/${device.address}`);
    if (!lock) throw new VerbsError('EBUSY', `the PCI device ${device.address} is already open`);
    this.lock = lock;
    process.on('exit', this.reset);
    try {
      this.start();
    } catch (error) {
      this.close();
      throw error;
    }
    this.hold(false);
  }

  queue(index: number): DriverQueue {
    return this.queues[index];
  }

  allocate(length: number): DmaArea {
    const size = alignUp(length, PAGE);
    const file = SharedMemory.create('verbwire-virtio', size);
    const buffer = file.map(0, size);
    file.close();
    this.mappings.push(buffer);
    return new DmaArea(buffer, this.pagesOf(new Uint8Array(buffer)));
  }

  pagesOf(bytes: NodeJS.TypedArray): number[] {
    const pages = lockPages(addressOf(bytes), bytes.byteLength);
    if (pages.includes(0)) throw new VerbsError('EACCES', 'physical addresses are hidden without CAP_SYS_ADMIN');
    return pages;
  }

  block(): boolean {
    Atomics.wait(sleeper, 0, 0, LOOK_MS.blocked);
    return true;
  }

  hold(waiting: boolean): void {
    clearInterval(this.timer);
    if (!this.common) return;
    this.timer = setInterval(() => this.listener?.onInterrupt(), waiting ? LOOK_MS.awaited : LOOK_MS.idle);
    if (!waiting) this.timer.unref();
  }

  close(): void {
    clearInterval(this.timer);
    process.off('exit', this.reset);
    this.reset();
    for (const mapping of this.mappings) unmap(mapping);
    this.lock.close();
  }

  /** The device must let go of our pages before the kernel gives them to another. */
  private readonly reset = (): void => {
    if (this.common) this.setStatus(this.common, DeviceStatus.Reset);
    this.common = undefined;
  };

  private setStatus({ u8 }: Registers, status: number): boolean {
    u8[CommonAt.Status] = status;
    return u8[CommonAt.Status] === status;
  }

  private start(): void {
    this.device.claim();
    const common = this.mapRegisters(CapabilityType.Common);
    const notify = this.mapRegisters(CapabilityType.Notify);
    this.common = common;
    this.setStatus(common, DeviceStatus.Reset);
    this.setStatus(common, DeviceStatus.Found);
    if (!this.agreeOnFeatures(common)) throw this.unusable('lacks virtio 1.0 or event indices');
    if (common.u16[CommonAt.QueueCount / 2] < QUEUE_COUNT) throw this.unusable(`needs num-queues=${QUEUE_COUNT}`);
    common.u16[CommonAt.QueueSelect / 2] = 0;
    this.queueSize = Math.min(LARGEST_QUEUE, common.u16[CommonAt.QueueSize / 2]);
    // No queue can be added once the device has started.
    for (let index = 0; index < QUEUE_COUNT; index++) this.addQueue(common, notify, index);
    this.setStatus(common, DeviceStatus.Found | DeviceStatus.FeaturesOk | DeviceStatus.DriverOk);
  }

  private mapRegisters(type: CapabilityType): Registers {
    const capability = this.device
      .capabilities()
      .find((bytes) => bytes[0] === VENDOR_CAPABILITY && bytes[CapabilityAt.Type] === type);
    if (!capability) throw this.unusable('has no virtio 1.0 registers');
    const bar = this.device.mapBar(capability[CapabilityAt.Bar]);
    this.mappings.push(bar);
    return new Registers(bar, capability);
  }

  private agreeOnFeatures(common: Registers): boolean {
    const { u32 } = common;
    for (const half of [0, 1]) {
      const wanted = Number(BigInt.asUintN(32, FEATURES >> BigInt(32 * half)));
      u32[CommonAt.DeviceFeatureSelect / 4] = half;
      if ((u32[CommonAt.DeviceFeature / 4] & wanted) !== wanted) return false;
      u32[CommonAt.DriverFeatureSelect / 4] = half;
      u32[CommonAt.DriverFeature / 4] = wanted;
    }
    return this.setStatus(common, DeviceStatus.Found | DeviceStatus.FeaturesOk);
  }

  private addQueue({ u16, u32 }: Registers, notify: Registers, index: number): void {
    const setAddress = (at: CommonAt, area: DmaArea): void => {
      u32[at / 4] = area.physicalAddress(0) >>> 0;
      u32[at / 4 + 1] = area.physicalAddress(0) / TWO_TO_32;
    };
    u16[CommonAt.QueueSelect / 2] = index;
    const doorbell =
      (u16[CommonAt.QueueNotifyOffset / 2] * notify.capability.readUInt32LE(CapabilityAt.NotifyMultiplier)) / 2;
    const queue = new DriverQueue(this, () => {
      notify.u16[doorbell] = index;
    });
    u16[CommonAt.QueueSize / 2] = queue.size;
    setAddress(CommonAt.QueueDescriptors, queue.parts.descriptors);
    setAddress(CommonAt.QueueAvailable, queue.parts.available);
    setAddress(CommonAt.QueueUsed, queue.parts.used);
    u16[CommonAt.QueueEnable / 2] = 1;
    this.queues.push(queue);
  }

  private unusable(why: string): VerbsError {
    return new VerbsError('ENODEV', `the PCI device ${this.device.address} ${why}`);
  }
}
