// Reports a package's command line from outside, as lines that each state one promise.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { freshAddress, run, start, succeed } from '../../support/processes.js';
import { inProject, ON_RDMA_CORE_65 } from '../../support/tools.js';

const verbwireOf = (root) => [process.execPath, join(root, 'bin/verbwire.js')];

/** The entries of a section of `--help`, each on one line. */
const section = (help, title) =>
  help
    .match(new RegExp(`^${title}:\\n((?: .*\\n)*)`, 'm'))?.[1]
    .replace(/\n {3,}/g, ' ')
    .match(/\S.*/g) ?? [];

const quoted = (text = '') => [...text.matchAll(/"([^"]*)"/g)].map(([, word]) => word);

export function* flagsIn(command, help) {
  for (const entry of section(help, 'Options')) {
    const [, names, value] = entry.match(/^((?:-[\w-]+(?:, )?)+)( <)?/);
    const flag = `${command} ${names.split(', ').at(-1)}`;
    for (const name of names.split(', ')) yield `${command} ${name}${value ? ' VALUE' : ''}`;
    for (const choice of quoted(entry.match(/\(choices: ((?:"[^"]*"(?:, )?)+)/)?.[1])) yield `${flag} takes ${choice}`;
    if (value) yield `${flag} defaults to ${entry.match(/default: "?([^")]*)"?\)$/)?.[1] ?? 'nothing'}`;
  }
}

export async function reportFlags(root) {
  const helpOf = async (...command) => (await succeed([...verbwireOf(root), ...command, '--help'])).stdout;
  const help = await helpOf();
  const lines = [...flagsIn('verbwire', help)];
  for (const entry of section(help, 'Commands')) {
    const [command, ...words] = entry.split('  ')[0].split(' ');
    const operands = words.filter((word) => word !== '[options]').map((word) => word.replace(/\w+/, 'WORD'));
    lines.push([command, ...operands].join(' '));
    if (command !== 'help') lines.push(...flagsIn(command, await helpOf(command)));
  }
  // `open` checks these two, so only its refusal lists their choices.
  for (const flag of ['--provider', '--thread']) {
    const { stderr } = await run([...verbwireOf(root), 'check', flag, '?']);
    lines.push(...quoted(stderr.split('one of')[1]).map((choice) => `check ${flag} takes ${choice}`));
  }
  return lines;
}

/** Adds the JSON types at each path in `value` to `types`. */
export function collect(types, path, value) {
  const type = value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;
  types[path] = [...new Set([...(types[path] ?? []), type])].sort();
  if (type === 'array') for (const element of value) collect(types, `${path}[]`, element);
  if (type === 'object') for (const [key, member] of Object.entries(value)) collect(types, `${path}.${key}`, member);
  return types;
}

/** Runs every command that has `--json`. Returns the types by path, such as `stat.processes[].pid`. */
export async function reportJson(root) {
  const types = {};
  const verbwire = verbwireOf(root);
  const ask = async (name, ...words) => {
    const { stdout, output } = await run([...verbwire, ...words]);
    if (!stdout) throw new Error(`${words.join(' ')} printed no JSON: ${output}`);
    collect(types, name, JSON.parse(stdout));
    return JSON.parse(stdout);
  };
  // Given as text, it imports the package in its working folder.
  const program = readFileSync(inProject('test/package/released/busy.js'), 'utf8');
  const address = freshAddress();
  for (const adapter of ['rxe', 'mlx5', 'mana']) {
    const at = ['--address', freshAddress()];
    const command = [process.execPath, '--input-type=module', '-e', program, adapter, at[1]];
    const busy = start([...verbwire, 'run', ...at, '--adapter', adapter, '--', ...command], {
      cwd: root,
      input: null,
      env: adapter === 'mana' ? ON_RDMA_CORE_65 : {},
    });
    try {
      await busy.printed(/^ready$/m);
      const [dump] = await Promise.all([ask('dump', 'dump', '--json', ...at), ask('stat', 'stat', '--json', ...at)]);
      // The fields of an entry differ by family, and each family keeps its own.
      const rings = [
        ...dump.queuePairs.flatMap(({ sends, receives }) => [sends, receives]),
        ...dump.completionQueues.map(({ ring }) => ring),
      ];
      for (const ring of rings)
        if (ring?.next) collect(types, `dump.(a ring of ${ring.family}).next.fields`, ring.next.fields);
    } finally {
      busy.kill();
    }
  }
  for (const path of Object.keys(types)) if (/\]\.\w+\.next\.fields\./.test(path)) delete types[path];
  await ask('devices', 'run', '--address', address, '--', ...verbwire, 'devices', '--json');
  await ask('doctor', 'doctor', '--json', '--address', address, '--', '/no/such/program');
  await ask('check', 'check', '--json', '--provider', 'mana', '--only', '^device:|^uc:');
  for (const result of await ask('bench', 'bench', '--json', '--seconds', '0.01'))
    collect(types, `bench[id=${result.id}]`, result.ours);
  return Object.fromEntries(Object.entries(types).sort(([left], [right]) => (left < right ? -1 : 1)));
}

export const brokenFlags = (released, current) => released.filter((line) => !current.includes(line));

export const brokenJson = (released, current) =>
  Object.entries(released).flatMap(
    ([path, types]) =>
      current[path]?.filter((type) => !types.includes(type)).map((type) => `${path} may now be ${type}`) ??
      `${path} is gone`,
  );
