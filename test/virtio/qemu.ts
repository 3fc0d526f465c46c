/** Stock QEMU with a processor that only halts. The test is the guest: it drives the PCI device through qtest. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { closeSync, openSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { SharedMemory } from '../../dist/os/memory.js';
import { start } from '../support/processes.js';
import { scratchFolder } from '../support/tools.js';
import { RawDriver } from './raw-driver.js';

const RAM_BYTES = 32 << 20;
const HLT = 0xf4;
const SLOT = 4;
/** Where QEMU puts the registers in BAR 4, and where we put that. */
const COMMON = 0xe000_0000;
const CONFIG = COMMON + 0x2000;
const NOTIFY = COMMON + 0x3000;

class Qemu {
  constructor(socket) {
    const inFolder = (
      (folder) => (name) =>
        join(folder, name)
    )(scratchFolder());
    writeFileSync(inFolder('bios'), Buffer.alloc(65_536, HLT));
    Object.assign(this, { ramPath: inFolder('ram'), monitorPath: inFolder('qmp') });
    const command = [
      ...['qemu-system-x86_64', '-accel', 'tcg', '-nodefaults', '-display', 'none', '-bios', inFolder('bios')],
      ...['-qtest', 'stdio', '-qtest-log', 'none', '-qmp', `unix:${this.monitorPath},server=on,wait=off`],
      ...['-object', `memory-backend-file,id=ram,size=${RAM_BYTES},share=on,mem-path=${this.ramPath}`],
      ...['-m', `${RAM_BYTES}B`, '-machine', 'memory-backend=ram', '-chardev', `socket,id=rdma,path=${socket}`],
      ...['-device', `vhost-user-blk-pci,chardev=rdma,num-queues=193,addr=${SLOT}`],
    ];
    this.program = start(command, { input: null });
    this.program.child.stdin.on('error', () => {});
    this.answers = createInterface(this.program.child.stdout)[Symbol.asyncIterator]();
  }

  async qtest(...words) {
    this.program.child.stdin.write(`${words.join(' ')}\n`);
    const { value = this.program.stderr } = await this.answers.next();
    assert.match(value, /^OK/);
    return Number(value.slice(3));
  }

  async monitor(execute) {
    const socket = connect(this.monitorPath);
    socket.write(['qmp_capabilities', execute].map((name) => JSON.stringify({ execute: name })).join(''));
    let returns = 0;
    for await (const line of createInterface(socket)) if ('return' in JSON.parse(line) && ++returns === 2) break;
    await once(socket.end(), 'close');
  }

  async plugIn() {
    for (const [register, value] of [
      [0x20, COMMON],
      [0x24, 0],
      [4, 6],
    ]) {
      await this.qtest('outl', 0xcf8, 2 ** 31 + (SLOT << 11) + register);
      await this.qtest('outl', 0xcfc, value);
    }
    const fd = openSync(this.ramPath, 'r+');
    this.ram = Buffer.from(new SharedMemory(fd).map(0, RAM_BYTES));
    closeSync(fd);
  }

  readConfig(offset) {
    return this.qtest('readl', CONFIG + offset);
  }

  setStatus(status) {
    return this.qtest('writeb', COMMON + 20, status);
  }

  /** With indirect descriptors, event indices and virtio 1.0. */
  async start(queues) {
    const set = (width, at, value) => this.qtest(`write${width}`, COMMON + at, value);
    await this.setStatus(3);
    for (const [half, bits] of [3 << 28, 1].entries()) await Promise.all([set('l', 8, half), set('l', 12, bits)]);
    await this.setStatus(11);
    for (const { index, size, descriptors, available, used } of queues) {
      await Promise.all([
        set('w', 22, index),
        set('w', 24, size),
        set('l', 32, descriptors),
        set('l', 40, available),
        set('l', 48, used),
        set('w', 28, 1),
      ]);
    }
    await this.setStatus(15);
  }

  kick(index) {
    this.qtest('writew', NOTIFY + 4 * index, index).catch(() => {});
  }
}

/** A started driver in a QEMU that is killed when the test ends. */
export async function attachQemu(t, device, indices) {
  const qemu = new Qemu(device.socket);
  t.after(() => qemu.program.kill());
  await qemu.plugIn();
  return new RawDriver(qemu.ram, qemu).start(64, indices);
}
