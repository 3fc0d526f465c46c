import { type Command, InvalidArgumentError, Option } from 'commander';
import { Gid } from '../model/gid.js';
import { addressOfNetdev, outwardAddress } from '../os/address-choice.js';

const LOCALHOST = '127.0.0.1';

function parseAddress(text: string): Gid {
  const word = text.trim().toLowerCase();
  if (word === 'auto') return Gid.ofIp(outwardAddress());
  try {
    return Gid.parse(word === 'localhost' ? LOCALHOST : text);
  } catch {
    throw new Error('It must be an IPv4 or IPv6 address, such as 127.0.0.2, or auto.');
  }
}

/** Each use of one adds to the same list, `addresses`, which so keeps the order of the command line. */
class NicOption extends Option {
  constructor(flags: string, description: string, fallback: readonly Gid[], parse: (text: string) => Gid) {
    super(flags, description);
    this.argParser((text: string, earlier: readonly Gid[]) => {
      try {
        return [...(earlier === fallback ? [] : earlier), parse(text)];
      } catch (error) {
        throw new InvalidArgumentError((error as Error).message);
      }
    });
  }

  override attributeName(): string {
    return 'addresses';
  }
}

/** Adds `--address` and `--netdev`. With neither, `addresses` is `fallback`. */
export function withNicOptions(
  command: Command,
  description = 'the address of a NIC, or auto for the one that leads to other hosts; repeatable',
  fallback: readonly Gid[] = [Gid.parse(LOCALHOST)],
): Command {
  const parseNetdev = (name: string): Gid => Gid.ofIp(addressOfNetdev(name.trim()));
  return command
    .addOption(new NicOption('--address <ip>', description, fallback, parseAddress).default(fallback, LOCALHOST))
    .addOption(new NicOption('--netdev <name>', 'as --address, with that of an interface', fallback, parseNetdev));
}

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

/** A count from 1 to `most`. */
export function countOption(flags: string, description: string, most: number): Option {
  return new Option(flags, `${description}, from 1 to ${most}`).argParser((text) => {
    const count = /^\d+$/.test(text.trim()) ? Number(text) : 0;
    if (count < 1 || count > most) throw new InvalidArgumentError(`It must be a whole number from 1 to ${most}.`);
    return count;
  });
}

/** Adds the options of `RunOptions`. */
export const withRunOptions = (command: Command): Command => withRunSettings(withNicOptions(command));

/** Adds those of them that a cluster takes too, whose addresses are its own. */
export const withRunSettings = (command: Command): Command =>
  command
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

const EXPECTATIONS = ['traffic', 'faults'];

function parseExpectations(text: string, earlier: readonly string[] = []): string[] {
  const words = text.split(',').map((word) => word.trim().toLowerCase());
  if (words.every((word) => EXPECTATIONS.includes(word))) return [...new Set([...earlier, ...words])];
  throw new InvalidArgumentError('It must be traffic, faults, or both with a comma between.');
}

const append = (value: string, earlier: string[] = []): string[] => [...earlier, value];

/** Adds the options of `VerdictOptions`. */
export const withVerdictOptions = (command: Command): Command =>
  command
    .option('--sanitize', 'report misuse that a card would punish, and exit with 66 if there was any')
    .option('--suppress <rule>', 'silence findings: KIND, or KIND:NAME with a function or library; repeatable', append)
    .option('--suppressions <file>', 'a file with such a rule on each line; repeatable', append)
    .option('--summary <file>', 'write what the run did as JSON, however its program ends')
    .option(
      '--expect <what>',
      'traffic, faults or both: exit with 66 if nothing was sent, or a rule never fired',
      parseExpectations,
    );
