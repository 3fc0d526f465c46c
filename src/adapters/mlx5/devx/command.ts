import type { Call } from '../../../host/call.js';
import type { Mlx5Context } from '../uverbs/context.js';
import type { Field, Layout, Mailbox } from './mailbox.js';
import type { FirmwareObject } from './objects.js';

export interface Request<Name extends string = string> {
  readonly context: Mlx5Context;
  readonly call: Call;
  readonly input: Mailbox<Name>;
}

/** `handle` is the object's in the context's table of its kind, whether DEVX or a verb has made it. */
export interface ObjectRequest<Name extends string = string> extends Request<Name> {
  readonly handle: number;
  /** Absent if a verb has made it. */
  readonly object: FirmwareObject | undefined;
}

interface Described {
  /** As `mlx5_ifc.h` has it. */
  readonly name: string;
  readonly opcode: number;
  readonly input: Layout;
}

export type ObjectKind = FirmwareObject['kind'];

/** `method` is that of DEVX which may carry the command. What `run` returns is its answer, if it has one. */
export type FirmwareCommand = Described &
  (
    | { readonly method: 'general'; run(request: Request): Buffer | undefined }
    | { readonly method: 'create'; readonly objectType?: number; run(request: Request): FirmwareObject }
    | { readonly method: 'modify' | 'query'; readonly kind: ObjectKind; run(request: ObjectRequest): unknown }
  );

type Named<Name extends string> = Readonly<Record<Name, Field>>;

export const general = <Name extends string>(
  name: string,
  opcode: number,
  input: Named<Name>,
  run: (request: Request<Name>) => Buffer | undefined,
): FirmwareCommand => ({ method: 'general', name, opcode, input, run });

export const creating = <Name extends string>(
  name: string,
  opcode: number,
  input: Named<Name>,
  run: (request: Request<Name>) => FirmwareObject,
): FirmwareCommand => ({ method: 'create', name, opcode, input, run });

export const CREATE_GENERAL_OBJECT = 0xa00;

/** Newer objects share one opcode, and differ in their `obj_type`. */
export const creatingGeneral = <Name extends string>(
  name: string,
  objectType: number,
  input: Named<Name>,
  run: (request: Request<Name>) => FirmwareObject,
): FirmwareCommand => ({ method: 'create', name, opcode: CREATE_GENERAL_OBJECT, objectType, input, run });

export const modifying = <Name extends string>(
  name: string,
  opcode: number,
  kind: ObjectKind,
  input: Named<Name>,
  run: (request: ObjectRequest<Name>) => void,
): FirmwareCommand => ({ method: 'modify', name, opcode, kind, input, run });

export const querying = <Name extends string>(
  name: string,
  opcode: number,
  kind: ObjectKind,
  input: Named<Name>,
  run: (request: ObjectRequest<Name>) => Buffer,
): FirmwareCommand => ({ method: 'query', name, opcode, kind, input, run });

/** A command names its object twice: by its handle, and by its number in a field. */
export function checkNumber<Name extends string>(input: Mailbox<Name>, name: Name, number: number): void {
  if (input.get(name) !== number) throw input.refusal(name, `the handle is that of number 0x${number.toString(16)}`);
}
