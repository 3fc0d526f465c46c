import {
  closeSync,
  existsSync,
  fstatSync,
  openSync,
  readdirSync,
  readFileSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { SharedMemory } from './memory.js';

const ROOT = '/sys/bus/pci/devices';

const enum ConfigAt {
  Command = 4,
  Capabilities = 0x34,
}

const enum Command {
  Memory = 1 << 1,
  BusMaster = 1 << 2,
  NoInterrupts = 1 << 10,
}

/** A PCI function, driven from user space through sysfs. */
export class PciDevice {
  /** As in 0000:00:05.0. */
  constructor(readonly address: string) {}

  static list(): PciDevice[] {
    return existsSync(ROOT) ? readdirSync(ROOT).map((address) => new PciDevice(address)) : [];
  }

  id(name: 'vendor' | 'device' | 'class'): number {
    return Number(readFileSync(this.path(name), 'utf8'));
  }

  /** Unbinds the kernel's driver and enables bus mastering. Interrupts are disabled, since user space gets none. */
  claim(): void {
    if (existsSync(this.path('driver'))) writeFileSync(this.path('driver/unbind'), this.address);
    if (Number(readFileSync(this.path('enable'), 'utf8')) === 0) writeFileSync(this.path('enable'), '1');
    const fd = openSync(this.path('config'), 'r+');
    const command = Uint16Array.of(Command.Memory | Command.BusMaster | Command.NoInterrupts);
    writeSync(fd, command, 0, command.byteLength, ConfigAt.Command);
    closeSync(fd);
  }

  /** Each capability begins with its id, and runs to the end of the configuration space. */
  capabilities(): Buffer[] {
    const config = readFileSync(this.path('config'));
    const found = [];
    for (let at = config[ConfigAt.Capabilities]; at > 0; at = config[at + 1]) found.push(config.subarray(at));
    return found;
  }

  mapBar(index: number): ArrayBuffer {
    const fd = openSync(this.path(`resource${index}`), 'r+');
    try {
      return new SharedMemory(fd).map(0, fstatSync(fd).size);
    } finally {
      closeSync(fd);
    }
  }

  private path(name: string): string {
    return `${ROOT}/${this.address}/${name}`;
  }
}
