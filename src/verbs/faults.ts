import { checkRange, invalid, quote } from '../model/errors.js';
import type { Fault, FaultCommand } from '../model/faults.js';

/** The fault rules of a device, a NIC or a cluster. Each change resolves once it is in force; a refused one changes nothing. */
export class Faults {
  /** @internal */
  constructor(private readonly execute: (command: FaultCommand) => Fault[] | Promise<Fault[]>) {}

  /** Adds a rule as `--fault` takes it, such as `drop,peer=host2`. Its times count from now. */
  async add(rule: string): Promise<Fault> {
    if (typeof rule !== 'string') throw invalid(`the rule is ${quote(rule)}; it must be text, such as 'drop=2%'`);
    return (await this.execute({ type: 'add', rules: [rule] }))[0];
  }

  /** Lifts a rule, given as itself or by its id. Returns it with its last count. */
  async remove(fault: Fault | number): Promise<Fault> {
    const id = checkRange('the id', (fault as Fault)?.id ?? fault, 1, 2 ** 48);
    return (await this.execute({ type: 'remove', ids: [id] }))[0];
  }

  /** Lifts all rules, those that were given at the start too. Returns them with their last counts. */
  async clear(): Promise<Fault[]> {
    return this.execute({ type: 'clear' });
  }

  /** The rules, with how often each has fired so far. */
  async list(): Promise<Fault[]> {
    return this.execute({ type: 'list' });
  }
}
