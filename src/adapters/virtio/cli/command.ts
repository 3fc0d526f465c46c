import { type Command, InvalidArgumentError, Option } from 'commander';
import { withRunOptions } from '../../../cli/options.js';
import { GUEST_LIMITS } from '../limits.js';

const UNITS = ' kmg';

/** A whole number, perhaps in hexadecimal or with a binary unit: 4096, 0x1000, 4K, 4 KiB. */
function parseLimit(text: string, most: number): number {
  const [, digits, unit = ' '] = /^(0x[\da-f]+|\d+)\s*(?:([kmg])i?)?b?$/.exec(text.trim().toLowerCase()) ?? [];
  const value = Number(digits) * 1024 ** UNITS.indexOf(unit);
  if (!(value >= 1 && value <= most)) throw new InvalidArgumentError(`It must be a whole number from 1 to ${most}.`);
  return value;
}

export function addVirtioCommand(program: Command): void {
  const command = program.command('virtio');
  command.requiredOption('--socket <path>', 'where QEMU, or another vhost-user front end, connects');
  for (const [name, { what, usual, most }] of Object.entries(GUEST_LIMITS)) {
    const flag = name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
    const option = new Option(`--${flag} <n>`, `a guest's limit on ${what}`);
    command.addOption(option.argParser((text) => parseLimit(text, most)).default(usual));
  }
  withRunOptions(command)
    .description('give virtual machines an RDMA device, as a vhost-user back end')
    .action(async (options) => (await import('./serve.js')).serve(options));
}
