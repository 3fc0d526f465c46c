import { Command, InvalidArgumentError } from 'commander';
import { FAMILIES } from '../adapters/index.js';
import { addVirtioCommand } from '../adapters/virtio/cli/command.js';
import { PACKAGE_VERSION } from '../host/control.js';
import { adapterNames } from '../host/manifest.js';
import { MAX_HOSTS, MAX_NICS } from '../model/cluster.js';
import type { FaultCommand } from '../model/faults.js';
import {
  choiceOption,
  countOption,
  withNicOptions,
  withRunOptions,
  withRunSettings,
  withVerdictOptions,
} from './options.js';
import { endWithOutput, warn } from './output.js';
import { CASE_COMMAND } from './sweep/case.js';
import type { GivenOption } from './sweep/command.js';

function parseSeconds(text: string): number {
  const seconds = Number(text.trim().replace(/\s*s$/i, ''));
  if (!(seconds >= 0.01 && seconds <= 60)) throw new InvalidArgumentError('It must be a number from 0.01 to 60.');
  return seconds;
}

const program = new Command('verbwire')
  .description('A software RDMA network card.')
  .version(PACKAGE_VERSION)
  .enablePositionalOptions()
  .hook('preAction', (_, command) => {
    // The standard output of a run is its program's, and Node would change a pipe's flags by opening it.
    if (!['run', 'cluster', CASE_COMMAND].includes(command.name())) endWithOutput();
  })
  .configureOutput({
    outputError: (text) =>
      warn(
        text
          .trim()
          .replace(/^error: /, '')
          .replace('\n(Did', ' (Did'),
      ),
  });

/** Adds what `run` and `cluster` take for their program. */
const withProgram = (command: Command): Command =>
  withVerdictOptions(command)
    .addOption(choiceOption('--adapter <name>', 'the device that the program sees', adapterNames(FAMILIES)))
    .option('--replay <file>', 'play a pcap or pcapng file to the raw Ethernet queues')
    .argument('<command...>', 'the program and its arguments')
    .passThroughOptions();

const withTap = (command: Command): Command =>
  command.option('--tap <name>', 'join the raw Ethernet queues to a TAP device');

// Each command loads its own code, since `run` stands before every program and must start quickly.
withTap(withProgram(withRunOptions(program.command('run'))))
  .description('run a program and its children with an RDMA device')
  .usage('[options] -- <command...>')
  .action(async (command, options) => (await import('./run.js')).run(command, { ...options, manifests: FAMILIES }));

const cluster = program
  .command('cluster')
  .addOption(countOption('--hosts <n>', 'how many hosts', MAX_HOSTS).makeOptionMandatory())
  .addOption(countOption('--nics <n>', 'how many NICs each host has', MAX_NICS).default(1));
withProgram(withRunSettings(cluster))
  .description('run a program on host1 of a private network, from where ssh reaches the other hosts')
  .usage('--hosts <n> [options] -- <command...>')
  .action(async (command, options) =>
    (await import('./cluster.js')).cluster(command, { ...options, manifests: FAMILIES }),
  );

const MAX_JOBS = 256;
const LONGEST_CASE_SECONDS = 86_400;

const sweep = program
  .command('sweep')
  .option('--json', 'print the results as JSON')
  .option('--junit <file>', 'write the results as JUnit XML')
  .addOption(
    countOption('--jobs <n>', 'how many cases run at once (default: one for each core, and at least 2)', MAX_JOBS),
  )
  .addOption(
    countOption('--timeout <seconds>', 'when a case counts as hung (default: by the clean run)', LONGEST_CASE_SECONDS),
  )
  .addOption(countOption('--hosts <n>', 'run each case on a cluster of so many hosts', MAX_HOSTS))
  .addOption(countOption('--nics <n>', 'how many NICs each host has', MAX_NICS));
const givenToSweep: GivenOption[] = [];
withTap(withProgram(withRunOptions(sweep)))
  .description('run a command once for each call or post that can fail, and report crashes, hangs and leaks')
  .usage('[options] -- <command...>')
  .action(async (command, options) =>
    (await import('./sweep/command.js')).sweep(command, { ...options, manifests: FAMILIES }, givenToSweep),
  );
// The commands that repeat its cases have the options as they were typed.
for (const option of sweep.options)
  sweep.on(`option:${option.name()}`, (value?: string) =>
    givenToSweep.push([`--${option.name()}`, ...[value ?? []].flat()]),
  );

program
  .command(CASE_COMMAND, { hidden: true })
  .action(async () => (await import('./sweep/case-process.js')).serveCase(FAMILIES));

const fault = program.command('fault').description('change the faults of a live run, and return once that is in force');

function parseId(text: string): number {
  if (!/^\d{1,15}$/.test(text.trim())) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

/** `toCommand` gets the arguments. */
const addFaultCommand = (name: string, description: string, toCommand: (words: never[]) => FaultCommand): Command =>
  fault
    .command(name)
    .description(description)
    .option('--run <pid>', 'the process of the run; by default the run that this is part of, or your only one', parseId)
    .option('--json', 'print the rules as JSON')
    .action(async function () {
      await (await import('./fault.js')).fault(toCommand(this.processedArgs[0]), this.opts());
    });

addFaultCommand('add', 'add all of the rules or none, and print their ids', (rules) => ({
  type: 'add',
  rules,
})).argument('<rule...>', 'as --fault takes it, such as link-down,device=127.0.0.2');
addFaultCommand('remove', 'lift rules', (ids) => ({ type: 'remove', ids })).argument(
  '<id...>',
  'as add has printed it',
  (text, ids: number[] = []) => [...ids, parseId(text)],
);
addFaultCommand('clear', 'lift all rules', () => ({ type: 'clear' }));
addFaultCommand('list', 'show the rules, and how often each has fired', () => ({ type: 'list' }));

program
  .command('bench')
  .description('measure latency, bandwidth and message rate between two processes, beside node:net')
  .option('--seconds <seconds>', 'the length of each measurement', parseSeconds, 0.2)
  .option('--json', 'print JSON')
  .action(async (options) => (await import('./bench/bench.js')).bench(options));

const ONLY_THIS = 'show only this NIC; repeatable. Otherwise all are shown, the default first';

const toName = (text: string): string => text.trim().toLowerCase();

program
  .command('check')
  .description('run the conformance suite on a device')
  .option('--provider <name>', 'soft (the default), system, or another that `verbwire devices` lists', toName)
  .option('--device <name>', 'a device of the system provider; by default $IBV_DEV', (text) => text.trim())
  .option('--thread <thread>', 'worker runs the software NIC in a thread of its own', toName)
  .option('--only <pattern>', 'a group, or a regular expression for "group: name"')
  .option('--json', 'print JSON')
  .action(async (options) => (await import('./check.js')).check(options));

withNicOptions(program.command('stat'), ONLY_THIS, [])
  .description("show your running NICs' processes, queue pairs, rates and counters")
  .option('--watch', 'show them again every second')
  .option('--json', 'print JSON; with --watch, one object on each line')
  .action(async (options) => (await import('./stat.js')).stat(options));

withNicOptions(program.command('dump'), ONLY_THIS, [])
  .description("show your running NICs' rings, their indices and their next entries")
  .option('--json', 'print JSON')
  .action(async (options) => (await import('./dump.js')).dump(options));

program
  .command('report')
  .description('draw a capture as one HTML page, with a sequence diagram for each connection')
  .argument('<capture>', 'a pcap or pcapng file, which may be gzipped; - for standard input')
  .requiredOption('--out <file>', 'the page to write')
  .action(async (capture, options) => (await import('./report.js')).report(capture, options));

program
  .command('devices')
  .description("list the software NIC's providers and the machine's RDMA devices")
  .option('--json', 'print JSON')
  .action(async (options) => (await import('./devices.js')).devices(options));

addVirtioCommand(program);

withNicOptions(program.command('doctor'))
  .description('say what would stop a run, and how to mend it')
  .usage('[options] [-- <command...>]')
  .option('--json', 'print JSON')
  .argument('[command...]', 'a program to check too; it is not run')
  .passThroughOptions()
  .action(async (command, options) => (await import('./doctor.js')).doctor(command[0], options));

try {
  await program.parseAsync();
} catch (error) {
  const { code, message } = error as NodeJS.ErrnoException;
  warn(code === 'EMFILE' ? `${message}; raise \`ulimit -n\`` : message);
  process.exit(1);
}
