import { invalid } from '../../model/errors.js';
import type { Verb } from '../../nic/faults/verbs.js';
import type { OutgoingPipe } from '../../os/pipe.js';
import type { Call, DeviceFile, Steps } from '../call.js';
import { describeRefusal, type Host, type OpenFile, ProbeRefusal } from '../call.js';
import type { RunDevice } from '../devices.js';
import { EXTENDED_HEADER, GET_CONTEXT_RESPONSE, HEADER, RESPONSE_ONLY } from './abi.js';
import { Command, CommandCode, type Handlers, NO_BUFFER, readStruct, unsupported } from './command.js';
import { outlivesDevice, VERB_OF_COMMAND } from './command-verbs.js';
import type { Context } from './context.js';
import { CQ_COMMANDS } from './cq-commands.js';
import { completionVectors, DEVICE_COMMANDS } from './device-commands.js';
import { Ioctl, type Method } from './ioctl.js';
import { MEMORY_COMMANDS } from './memory-commands.js';
import { FILE_METHODS, METHODS } from './methods.js';
import { REPORT_COMMANDS } from './provider-refusals.js';
import { QP_COMMANDS } from './qp-commands.js';
import { SRQ_COMMANDS } from './srq-commands.js';
import type { QpSlots } from './user-qp.js';

const COMMANDS: Handlers = {
  ...DEVICE_COMMANDS,
  ...MEMORY_COMMANDS,
  ...CQ_COMMANDS,
  ...SRQ_COMMANDS,
  ...QP_COMMANDS,
  ...REPORT_COMMANDS,
};

const MISSING_COMMANDS: Record<number, string> = {
  [CommandCode.Extended + CommandCode.ModifyCq]: 'moderation of completion events',
};

const wrongLength = (): Error => invalid("the header does not give the command's length");

/** Lengths count 4-byte words, and a command that has a response begins with its address. */
function frameClassic(call: Call, data: Buffer): Command {
  const { in_words, out_words } = HEADER.read(data);
  if (4 * in_words !== data.length) throw wrongLength();
  const input = data.subarray(HEADER.size);
  const output =
    out_words > 0 ? { address: readStruct(RESPONSE_ONLY, input).response, length: 4 * out_words } : NO_BUFFER;
  return new Command(call, input, output);
}

/** Lengths count 8-byte words, for the core and the provider apart. */
function frameExtended(call: Call, data: Buffer): Command {
  const { in_words, out_words } = HEADER.read(data);
  const { response, provider_in_words, provider_out_words } = readStruct(EXTENDED_HEADER, data.subarray(HEADER.size));
  const input = data.subarray(HEADER.size + EXTENDED_HEADER.size);
  if (8 * (in_words + provider_in_words) !== input.length) throw wrongLength();
  const output = { address: response, length: 8 * out_words };
  const providerOutput = { address: response + output.length, length: 8 * provider_out_words };
  return new Command(call, input.subarray(0, 8 * in_words), output, input.subarray(8 * in_words), providerOutput);
}

/** /dev/infiniband/uverbsN */
export class VerbsFile implements DeviceFile {
  opened: Context | undefined = undefined;
  /** A context was refused in a way that a library may work around. If it asks for no other, the program sees that. */
  private explainRefusal: (() => void) | undefined = undefined;
  /** A provider asks again in older ways, which must not get it past a fault rule. */
  private injectedRefusal: unknown = undefined;

  constructor(
    readonly pipe: OutgoingPipe,
    readonly device: RunDevice,
    private readonly slots: QpSlots,
  ) {}

  get context(): Context {
    if (!this.opened) throw invalid('the first command must get a context');
    return this.opened;
  }

  createContext(command: Command): void {
    if (this.opened) throw invalid('the file has a context already');
    const { device, slots } = this;
    const { family, host, run } = device;
    const opener = command.call.client;
    run.checkPresent();
    if (!command.call.isRepeated) this.attemptOpening();
    this.explainRefusal = undefined;
    try {
      this.opened = family.open({ family, host, run, slots, opener }, command);
    } catch (error) {
      if (error instanceof ProbeRefusal) this.explainRefusal = () => run.explain(describeRefusal(error));
      throw error;
    }
  }

  write(call: Call, data: Buffer): void {
    if (data.length < HEADER.size) throw invalid('the command has no header');
    const code = HEADER.read(data).command;
    this.execute(code, (code >= CommandCode.Extended ? frameExtended : frameClassic)(call, data));
  }

  execute(code: number, command: Command): void {
    if (code === CommandCode.GetContext) {
      command.read(RESPONSE_ONLY, GET_CONTEXT_RESPONSE);
      this.createContext(command);
      command.respond(GET_CONTEXT_RESPONSE, { num_comp_vectors: completionVectors() });
      this.context.openEvents(command.call, command.output.address);
      return;
    }
    // libibverbs begins with this, to learn whether commands can come by ioctl.
    if (code === CommandCode.QueryDevice && command.output.length === 0)
      throw new ProbeRefusal('ENOSPC', 'the query has no room for its response');
    const handler = (this.device.family.commands as Handlers | undefined)?.[code] ?? COMMANDS[code];
    if (!handler) throw unsupported(MISSING_COMMANDS[code] ?? `command ${code}`);
    const classic = code % CommandCode.Extended;
    this.admit(command.call, VERB_OF_COMMAND[classic], outlivesDevice(classic));
    handler(this.context, command);
  }

  ioctl(call: Call, address: number): void {
    const ioctl = new Ioctl(call, address);
    const ofImported = this.opened?.isImported ? this.device.family.methodsOnceImported : undefined;
    const ofFile = ioctl.find(FILE_METHODS) ?? ioctl.find(ofImported ?? []);
    const ofFamily = ioctl.find((this.device.family.methods ?? []) as readonly Method[]);
    const ofContext = ofFamily ?? ioctl.find(METHODS);
    if (ofFile) {
      ofFile.run(this, ioctl);
      return;
    }
    if (!ofContext) throw ioctl.unknown();
    const vendorVerb = ofContext.isDestroy ? 'vendor_destroy' : 'vendor';
    this.admit(call, ofFamily ? vendorVerb : ofContext.verb, ofContext.isDestroy);
    ofContext.run(this.context, ioctl);
  }

  map(offset: number): { fd: number; offset: number } {
    return { fd: this.context.file.fd, offset: this.context.map(offset) };
  }

  close(): Steps | undefined {
    this.explainRefusal?.();
    return this.opened?.close();
  }

  private admit(call: Call, verb: Verb | undefined, worksWithoutDevice = false): void {
    if (!worksWithoutDevice) this.context.checkAssociated();
    if (verb && !call.isRepeated) this.context.run.attempt(verb);
  }

  private attemptOpening(): void {
    if (this.injectedRefusal) throw this.injectedRefusal;
    try {
      this.device.run.attempt('open_device');
    } catch (error) {
      this.injectedRefusal = error;
      throw error;
    }
  }
}

/** Those that are open on one NIC, among the files of all clients. */
export function* contextsOn(host: Host, files: Iterable<OpenFile>): Iterable<Context> {
  for (const file of files) if (file instanceof VerbsFile && file.opened?.host === host) yield file.opened;
}
