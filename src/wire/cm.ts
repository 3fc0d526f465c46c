/** The connection manager's messages: management datagrams of 256 bytes on queue pair 1. */
import { Gid } from '../model/gid.js';

export const GSI_QPN = 1;
export const GSI_QKEY = 0x80010000 | 0;
export const MAD_BYTES = 256;

/** Base version 1, the CM's class 7 in its version 2, and the method Send. */
const CM_SEND = 0x01070203;
export const MAD_HEADER_BYTES = 24;
const TRANSACTION_AT = 8;
const ATTRIBUTE_AT = 16;

/** A big-endian number that starts `bit` bits into `byte`, and does not cross a 32-bit word. */
type Bits = readonly [byte: number, bit: number, width: number];
type Run = readonly [byte: number, length: number];

const IDS = { localId: [0, 0, 32], remoteId: [4, 0, 32] } as const;

/** The options of enhanced connection establishment (ECE) are the attribute modifier, which ends the MAD's header. */
const ECE_OPTIONS = [-4, 0, 32] as const;

const LAYOUTS = {
  req: {
    eceOptions: ECE_OPTIONS,
    localId: IDS.localId,
    eceVendor: [5, 0, 24],
    servicePrefix: [8, 0, 32],
    portSpace: [12, 0, 16],
    port: [14, 0, 16],
    guid: [16, 8],
    qpn: [32, 0, 24],
    responderResources: [35, 0, 8],
    initiatorDepth: [39, 0, 8],
    remoteResponseTimeout: [43, 0, 5],
    transport: [43, 5, 2],
    flowControl: [43, 7, 1],
    psn: [44, 0, 24],
    localResponseTimeout: [47, 0, 5],
    retryCount: [47, 5, 3],
    pkey: [48, 0, 16],
    mtuCode: [50, 0, 4],
    rnrRetry: [50, 5, 3],
    maxRetries: [51, 0, 4],
    srq: [51, 4, 1],
    localLid: [52, 0, 16],
    remoteLid: [54, 0, 16],
    localGid: [56, 16],
    remoteGid: [72, 16],
    flowLabel: [88, 0, 20],
    rate: [91, 2, 6],
    trafficClass: [92, 0, 8],
    hopLimit: [93, 0, 8],
    ackTimeout: [95, 0, 5],
    privateData: [140, 92],
  },
  mra: { ...IDS, about: [8, 0, 2], serviceTimeout: [9, 0, 5] },
  rej: { ...IDS, about: [8, 0, 2], infoLength: [9, 0, 7], reason: [10, 0, 16], info: [12, 72], privateData: [84, 148] },
  rep: {
    ...IDS,
    eceOptions: ECE_OPTIONS,
    qpn: [12, 0, 24],
    eceVendorHigh: [15, 0, 8],
    eceVendorMiddle: [19, 0, 8],
    psn: [20, 0, 24],
    eceVendorLow: [23, 0, 8],
    responderResources: [24, 0, 8],
    initiatorDepth: [25, 0, 8],
    ackDelay: [26, 0, 5],
    flowControl: [26, 7, 1],
    rnrRetry: [27, 0, 3],
    srq: [27, 3, 1],
    guid: [28, 8],
    privateData: [36, 196],
  },
  rtu: IDS,
  dreq: { ...IDS, remoteQpn: [8, 0, 24] },
  drep: IDS,
  sidrReq: {
    localId: IDS.localId,
    pkey: [4, 0, 16],
    servicePrefix: [8, 0, 32],
    portSpace: [12, 0, 16],
    port: [14, 0, 16],
    privateData: [16, 216],
  },
  sidrRep: {
    remoteId: [0, 0, 32],
    status: [4, 0, 8],
    qpn: [8, 0, 24],
    portSpace: [16, 0, 16],
    port: [18, 0, 16],
    qkey: [20, 0, 32],
    privateData: [96, 136],
  },
} as const satisfies Record<string, Record<string, Bits | Run>>;

export type CmKind = keyof typeof LAYOUTS;

/** The attribute ids run from this one in the order of `LAYOUTS`. */
const FIRST_ATTRIBUTE = 0x10;
const KINDS = Object.keys(LAYOUTS) as CmKind[];

type FieldsOf<Layout> = { -readonly [Name in keyof Layout]: Layout[Name] extends Bits ? number : Uint8Array };
export type CmFields<Kind extends CmKind> = FieldsOf<(typeof LAYOUTS)[Kind]>;
export type CmMessage<Kind extends CmKind = CmKind> = {
  [Each in Kind]: { kind: Each; transaction: bigint } & CmFields<Each>;
}[Kind];

/** Which message an MRA or a REJ answers. */
export const enum About {
  Request = 0,
  Reply = 1,
  Other = 2,
}

export const enum RejectReason {
  Timeout = 4,
  InvalidId = 6,
  InvalidService = 8,
  InvalidTransport = 9,
  StaleConnection = 10,
  InvalidMtu = 26,
  Consumer = 28,
  VendorOption = 35,
}

export const enum SidrStatus {
  Success = 0,
  Unsupported = 1,
  Rejected = 2,
}

export const privateDataBytes = (kind: 'req' | 'rej' | 'rep' | 'sidrReq' | 'sidrRep'): number =>
  LAYOUTS[kind].privateData[1];

const FIELDS = new Map(KINDS.map((kind) => [kind, Object.entries<Bits | Run>(LAYOUTS[kind])]));
export const fieldsOf = (kind: CmKind): [string, Bits | Run][] => FIELDS.get(kind) ?? [];

function wordOf([byte, bit, width]: Bits): { at: number; shift: number; mask: number } {
  return { at: MAD_HEADER_BYTES + (byte & ~3), shift: 32 - 8 * (byte & 3) - bit - width, mask: -1 >>> (32 - width) };
}

/** Fields that are not given are zero. */
export function encodeCm<Kind extends CmKind>(
  kind: Kind,
  transaction: bigint,
  values: Partial<CmFields<Kind>>,
): Buffer {
  const mad = Buffer.alloc(MAD_BYTES);
  mad.writeUInt32BE(CM_SEND, 0);
  mad.writeBigUInt64BE(transaction, TRANSACTION_AT);
  mad.writeUInt16BE(FIRST_ATTRIBUTE + KINDS.indexOf(kind), ATTRIBUTE_AT);
  for (const [name, field] of fieldsOf(kind)) {
    const value = (values as Record<string, number | Uint8Array | undefined>)[name];
    if (typeof value === 'number') {
      const { at, shift, mask } = wordOf(field as Bits);
      mad.writeInt32BE(mad.readInt32BE(at) | ((value & mask) << shift), at);
    } else if (value) {
      mad.set(value.subarray(0, field[1]), MAD_HEADER_BYTES + field[0]);
    }
  }
  return mad;
}

export function cmKindOf(mad: Buffer): CmKind | undefined {
  if (mad.length !== MAD_BYTES || mad.readUInt32BE(0) !== CM_SEND) return undefined;
  return KINDS[mad.readUInt16BE(ATTRIBUTE_AT) - FIRST_ATTRIBUTE];
}

export function readBits(mad: Buffer, field: Bits): number {
  const { at, shift, mask } = wordOf(field);
  return ((mad.readUInt32BE(at) >>> shift) & mask) >>> 0;
}

export function decodeCm(mad: Buffer): CmMessage | undefined {
  const kind = cmKindOf(mad);
  if (kind === undefined) return undefined;
  const message: Record<string, unknown> = { kind, transaction: mad.readBigUInt64BE(TRANSACTION_AT) };
  for (const [name, field] of fieldsOf(kind)) {
    if (field.length === 3) {
      message[name] = readBits(mad, field);
    } else {
      message[name] = new Uint8Array(mad.subarray(MAD_HEADER_BYTES + field[0], MAD_HEADER_BYTES + field[0] + field[1]));
    }
  }
  return message as CmMessage;
}

/** IP addressing takes the start of a request's private data. */
export const IP_HEADER_BYTES = 36;

export interface IpAddressing {
  readonly source: Gid;
  readonly sourcePort: number;
  readonly destination: Gid;
}

export function withIpHeader({ source, sourcePort, destination }: IpAddressing, privateData: Uint8Array): Buffer {
  const header = Buffer.alloc(IP_HEADER_BYTES);
  header[1] = (destination.isIpv4 ? 4 : 6) << 4;
  header.writeUInt16BE(sourcePort, 2);
  header.set(source.ip, 20 - source.ip.length);
  header.set(destination.ip, 36 - destination.ip.length);
  return Buffer.concat([header, privateData]);
}

export function readIpHeader(privateData: Uint8Array): IpAddressing | undefined {
  const version = privateData[1] >> 4;
  if (privateData[0] !== 0 || (version !== 4 && version !== 6)) return undefined;
  const addressBefore = (end: number): Gid =>
    version === 4 ? Gid.ofIpv4(privateData.subarray(end - 4, end)) : new Gid(privateData.subarray(end - 16, end));
  return {
    source: addressBefore(20),
    sourcePort: (privateData[2] << 8) | privateData[3],
    destination: addressBefore(36),
  };
}
