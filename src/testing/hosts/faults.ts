import { invalid } from '../../model/errors.js';
import type { FaultCommand } from '../../model/faults.js';
import { Faults } from '../../verbs/faults.js';
import type { Host } from './host.js';
import { VERBWIRE } from './session.js';

const operandsOf = (command: FaultCommand): readonly (string | number)[] =>
  command.type === 'add' ? command.rules : command.type === 'remove' ? command.ids : [];

/** Those of the run or the cluster that the host is part of. */
export const faultsOf = (host: Host): Faults =>
  new Faults(async (command) => {
    const words = [...VERBWIRE, 'fault', command.type, '--json', '--', ...operandsOf(command)];
    const { code, signal, stdout, stderr } = await host.start(words).ended();
    if (code === 0) return JSON.parse(stdout);
    throw invalid(stderr.trim().replace(/^verbwire: /, '') || `verbwire fault ended with ${signal ?? code}`);
  });
