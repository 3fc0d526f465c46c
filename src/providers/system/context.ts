/** Finding, opening and describing the devices of libibverbs. */
import { type Mtu, mtuOfCode, PORT_NUMBER, type PortAttributes } from '../../model/attributes.js';
import { quote, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { ValuesOf } from '../../os/struct.js';
import { CONTEXT, DEVICE, EXTENDED_ATTRIBUTES, GID_ENTRY, PORT_ATTRIBUTES } from './abi.js';
import { created, memoryAt, type Pointer, structAt, succeeded, textOf } from './foreign.js';
import { libibverbs, type Operations, operationsOf } from './libibverbs.js';

/** `enum ibv_port_state` */
const PORT_STATES = ['down', 'down', 'init', 'armed', 'active', 'active'] as const;
const ETHERNET = 2;
const IWARP = 1;
const ROCE_V2 = 2;

const nameOf = (device: Pointer): string => textOf(structAt(DEVICE, device).name);

export const deviceNameOf = (context: Pointer): string => nameOf(structAt(CONTEXT, context).device);

/** Without RDMA in the kernel there is no list at all, which is the same as an empty one. */
function withDevices<T>(use: (devices: Pointer[]) => T): T {
  const verbs = libibverbs();
  const count = new Int32Array(1);
  const list = verbs.ibv_get_device_list(count);
  if (list === null) return use([]);
  try {
    const slots = memoryAt(list, 8 * (count[0] + 1));
    return use(Array.from({ length: count[0] }, (_, index) => slots.readBigUInt64LE(8 * index)));
  } finally {
    verbs.ibv_free_device_list(list);
  }
}

export const deviceNames = (): string[] => withDevices((devices) => devices.map(nameOf));

function choose(devices: readonly Pointer[], name: string | undefined): Pointer {
  const device = name === undefined ? devices[0] : devices.find((candidate) => nameOf(candidate) === name);
  if (device !== undefined) return device;
  const lack = name === undefined ? 'no RDMA device' : `no RDMA device ${quote(name)}`;
  const advice =
    devices.length > 0 ? `it has ${devices.map(nameOf).join(', ')}` : '`verbwire run -- COMMAND` gives a program one';
  throw new VerbsError('ENODEV', `libibverbs finds ${lack}; ${advice}`);
}

/** An open `ibv_context`. */
export class Context {
  readonly verbs = libibverbs();
  readonly pointer: Pointer;
  readonly name: string;
  readonly sysfsPath: string;
  private readonly isIwarp: boolean;
  private bound: { table: Buffer; operations: Operations } | undefined = undefined;

  /** Without a name, the first device. */
  constructor(name: string | undefined) {
    this.pointer = withDevices((devices) =>
      created('ibv_open_device', this.verbs.ibv_open_device(choose(devices, name))),
    );
    const device = structAt(DEVICE, structAt(CONTEXT, this.pointer).device);
    this.name = textOf(device.name);
    this.sysfsPath = textOf(device.ibdev_path);
    this.isIwarp = device.transport_type === IWARP;
  }

  /** Making an object can change the table, as it does under `verbwire run`. So ask after that. */
  get operations(): Operations {
    const table = memoryAt(this.pointer, CONTEXT.size);
    if (!this.bound?.table.equals(table))
      this.bound = { table: Buffer.from(table), operations: operationsOf(this.pointer) };
    return this.bound.operations;
  }

  get network(): 'RoCE' | 'InfiniBand' | 'iWARP' {
    if (this.isIwarp) return 'iWARP';
    return this.queryPort().link_layer === ETHERNET ? 'RoCE' : 'InfiniBand';
  }

  queryDevice(): ValuesOf<typeof EXTENDED_ATTRIBUTES> {
    const answer = EXTENDED_ATTRIBUTES.encode({});
    succeeded('ibv_query_device_ex', this.operations.query_device_ex(this.pointer, null, answer, answer.length));
    return EXTENDED_ATTRIBUTES.read(answer);
  }

  queryPort(): ValuesOf<typeof PORT_ATTRIBUTES> {
    // Releases differ in how much of the structure this writes.
    const answer = Buffer.alloc(4 * PORT_ATTRIBUTES.size);
    succeeded('ibv_query_port', this.verbs.ibv_query_port(this.pointer, PORT_NUMBER, answer));
    return PORT_ATTRIBUTES.read(answer);
  }

  port(): PortAttributes {
    const { state, active_mtu } = this.queryPort();
    return { number: PORT_NUMBER, state: PORT_STATES[state], mtu: mtuOfCode(active_mtu) as Mtu };
  }

  /** Cards list each address for RoCEv1 too. Those slots count as empty, so that no path picks one. */
  gids(): (Gid | undefined)[] {
    const answer = GID_ENTRY.encode({});
    return Array.from({ length: this.queryPort().gid_tbl_len }, (_, index) => {
      const isFilled = this.verbs._ibv_query_gid_ex(this.pointer, PORT_NUMBER, index, answer, 0, answer.length) === 0;
      const { gid, gid_type } = GID_ENTRY.read(answer);
      return isFilled && gid_type === ROCE_V2 ? new Gid(gid) : undefined;
    });
  }

  close(): void {
    succeeded('ibv_close_device', this.verbs.ibv_close_device(this.pointer));
  }
}
