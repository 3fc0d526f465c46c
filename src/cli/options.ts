import { InvalidArgumentError, Option } from 'commander';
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
