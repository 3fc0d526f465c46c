import { VerbsError } from '../../model/errors.js';
import type { GivensOf, Struct, ValuesOf } from '../../os/struct.js';
import type { Call } from '../call.js';
import type { Context } from './context.js';

/** A range of the caller's memory. */
export interface UserBuffer {
  readonly address: number;
  readonly length: number;
}

export const NO_BUFFER: UserBuffer = { address: 0, length: 0 };

const tooShort = (what: string): VerbsError => new VerbsError('ENOSPC', `the ${what} is too short`);

export function readStruct<S extends Struct>(layout: S, data: Buffer): ValuesOf<S> {
  if (data.length < layout.size) throw tooShort('command');
  return layout.read(data) as ValuesOf<S>;
}

/** A command, however it was framed. Where the provider's part is not given, it lies behind the core's. */
export class Command {
  /** It goes out with the core's response. */
  providerResponse: Buffer | undefined = undefined;
  private coreBytes = 0;

  constructor(
    readonly call: Call,
    private readonly input: Buffer,
    readonly output: UserBuffer,
    private readonly providerInput?: Buffer,
    private readonly providerOutput?: UserBuffer,
  ) {}

  /** With `response`, it also makes sure that there is room for one, before the command has any effect. */
  read<S extends Struct>(layout: S, response?: Struct): ValuesOf<S> {
    if (response && this.output.length < response.size) throw tooShort('room for the response');
    this.coreBytes = layout.size;
    return readStruct(layout, this.input);
  }

  /** What follows the structure that was read, in a command whose size varies. */
  readTail(length: number): Buffer {
    if (this.input.length < this.coreBytes + length) throw tooShort('command');
    return this.input.subarray(this.coreBytes, this.coreBytes + length);
  }

  /** Call `read` first. An older provider may end its part after `leastBytes`; the other fields are then zero. */
  readProviderPart<S extends Struct>(layout: S, leastBytes = layout.size): ValuesOf<S> {
    const part = this.providerInput ?? this.input.subarray(this.coreBytes);
    if (part.length < leastBytes) throw tooShort('command');
    return readStruct(layout, Buffer.concat([part], layout.size));
  }

  /** Writes as much of a response as the caller has room for. */
  respond<S extends Struct>(layout: S, values: GivensOf<S>): void {
    const { memory } = this.call.client;
    const { address, length } = this.output;
    memory.write(address, layout.encode(values).subarray(0, length));
    if (!this.providerResponse) return;
    const buffer = this.providerOutput ?? { address: address + layout.size, length: Math.max(0, length - layout.size) };
    memory.write(buffer.address, this.providerResponse.subarray(0, buffer.length));
  }
}

export type Handler<C = Context> = (context: C, command: Command) => void;

/** The numbers of the `write` ABI. */
export const enum CommandCode {
  GetContext = 0,
  QueryDevice = 1,
  QueryPort = 2,
  AllocatePd = 3,
  DeallocatePd = 4,
  CreateAddressHandle = 5,
  DestroyAddressHandle = 8,
  RegisterRegion = 9,
  ReregisterRegion = 11,
  DeregisterRegion = 13,
  AllocateWindow = 14,
  DeallocateWindow = 16,
  CreateChannel = 17,
  CreateCq = 18,
  ResizeCq = 19,
  DestroyCq = 20,
  ArmCq = 23,
  CreateQp = 24,
  QueryQp = 25,
  ModifyQp = 26,
  DestroyQp = 27,
  PostSend = 28,
  AttachMulticast = 30,
  DetachMulticast = 31,
  CreateSrq = 32,
  ModifySrq = 33,
  QuerySrq = 34,
  DestroySrq = 35,
  OpenXrcDomain = 37,
  CloseXrcDomain = 38,
  CreateTypedSrq = 39,
  OpenQp = 40,
  /** From here on they have only the extended form. */
  CreateFlow = 50,
  DestroyFlow = 51,
  CreateWq = 52,
  ModifyWq = 53,
  DestroyWq = 54,
  CreateTable = 55,
  DestroyTable = 56,
  ModifyCq = 57,
  /** Added to a code, for the command's extensible form. */
  Extended = 0x80000000,
}

export type Handlers<C = Context> = Record<number, Handler<C>>;

export const unsupported = (what: string): VerbsError => new VerbsError('EOPNOTSUPP', `the device has no ${what}`);
