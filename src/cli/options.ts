import { type Command, InvalidArgumentError, Option } from 'commander';
import { Gid } from '../model/gid.js';

function parseAddress(text: string): Gid {
  try {
    return Gid.parse(text.trim().toLowerCase() === 'localhost' ? '127.0.0.1' : text);
  } catch {
    throw new InvalidArgumentError('It must be an IPv4 or IPv6 address, such as 127.0.0.2.');
  }
}

export const addressOption = (): Option =>
  new Option('--address <ip>', 'the address of the NIC')
    .argParser(parseAddress)
    .default(parseAddress('localhost'), '127.0.0.1');

/** One of `choices`, in any letter case. The first is the default. */
export function choiceOption(flags: string, description: string, choices: readonly string[]): Option {
  const parse = (text: string): string => {
    const choice = text.trim().toLowerCase();
    if (!choices.includes(choice)) throw new InvalidArgumentError(`It must be one of ${choices.join(', ')}.`);
    return choice;
  };
  return new Option(flags, description).choices(choices).argParser(parse).default(choices[0]);
}

function parseSeed(text: string): number {
  const seed = /^(\d+|0x[\da-f]+)$/i.test(text.trim()) ? Number(text) : Number.NaN;
  if (!(seed <= 0xffffffff)) throw new InvalidArgumentError('It must be a whole number from 0 to 4294967295.');
  return seed;
}

/** Adds the options of `RunOptions`. */
export const withRunOptions = (command: Command): Command =>
  command
    .addOption(addressOption())
    .addOption(choiceOption('--link <link>', 'udp insists on real datagrams between NICs', ['auto', 'udp']))
    .option(
      '--fault <rule>',
      'break something on purpose, such as drop=2%; repeatable',
      (rule, rules: string[] = []) => [...rules, rule],
    )
    .option('--seed <n>', "make the faults' choices repeatable", parseSeed)
    .option('--capture <file>', 'write the packets to a pcapng file')
    .option('--strict', 'behave as the least forgiving hardware does')
    .option('--explain', 'give the cause of each error completion, refused call and dropped packet');
