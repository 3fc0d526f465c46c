import { invalid } from '../../model/errors.js';
import type { OpenFile } from '../call.js';
import { kernelIndexOf, type RunDevice } from '../devices.js';
import { checkPort } from '../uverbs/device-commands.js';
import { Attr } from './abi.js';
import { Attributes, text, word } from './attributes.js';

/** The process that made a netlink socket. */
export interface Caller {
  readonly devices: readonly RunDevice[];
  /** The open files of all the daemon's clients. */
  files(): Iterable<OpenFile>;
  /** Whether it has CAP_NET_ADMIN. */
  isAdministrator(): boolean;
  explain(line: string): void;
}

/** The attributes of each message of an answer. A long one yields nothing after each short step. */
export type Answer = Iterable<readonly Buffer[] | undefined>;

export interface Handler {
  /** Answers about one thing. */
  get?(request: Request): Answer;
  /** Answers about all of a kind. */
  dump?(request: Request): Answer;
  readonly isForAdministrators?: boolean;
}

export class Request extends Attributes {
  constructor(
    data: Buffer,
    readonly caller: Caller,
  ) {
    super(data);
  }

  device(): RunDevice {
    const index = this.word(Attr.DeviceIndex);
    const device = this.caller.devices.find(({ run }) => kernelIndexOf(run) === index);
    if (!device) throw invalid(`no device has the index ${index}`);
    return device;
  }

  /** The device of a request that must name its port too. */
  deviceOfPort(): RunDevice {
    checkPort(this.word(Attr.Port));
    return this.device();
  }

  /** The device of a request that may name its port. */
  deviceOrPort(): RunDevice {
    return this.has(Attr.Port) ? this.deviceOfPort() : this.device();
  }
}

/** What begins each message about a device. */
export const identify = ({ run, name }: RunDevice): Buffer[] => [
  word(Attr.DeviceIndex, kernelIndexOf(run)),
  text(Attr.DeviceName, name),
];
