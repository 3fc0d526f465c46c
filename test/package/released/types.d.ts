// The public types of verbwire 0.1.0, written by `npm run pin`. Only the namespaces' names are a promise.
// biome-ignore-all lint: it is a copy of the compiler's output

import type { Duplex } from 'node:stream';

export declare namespace verbwire {
  export type {
    Address,
    AddressHandle,
    Completion,
    CompletionKind,
    CompletionQueue,
    CompletionStatus,
    Connection,
    ConnectionErrorCode,
    ConnectionRequest,
    ConnectionStream,
    ConnectOptions,
    CounterValues,
    CqOptions,
    CqWaitOptions,
    DatagramRequest,
    Destination,
    Device,
    DeviceEvent,
    DeviceLimits,
    Endpoint,
    ErrorCode,
    EventType,
    Feature,
    IndirectKey,
    IndirectKeyOptions,
    IndirectPart,
    Listener,
    ListenOptions,
    Local,
    MemoryWindow,
    Mtu,
    OpenOptions,
    PathOptions,
    PortAttributes,
    ProtectionDomain,
    QpCapacity,
    QpOptions,
    QpSettings,
    QpState,
    QpType,
    RcConnectOptions,
    RcQp,
    RcRequest,
    ReceiveRequest,
    Region,
    RegionAccess,
    RegionOptions,
    Remote,
    RemoteAccess,
    RemoteJson,
    Resource,
    SendOptions,
    SharedReceiveQueue,
    Slice,
    Source,
    SrqOptions,
    UcConnectOptions,
    UcQp,
    UcRequest,
    UdQp,
    WaitOptions,
    WindowAccess,
    WriteOptions,
  };
  export {
    CompletionBatch,
    CompletionError,
    ConnectionError,
    connect,
    GRH_BYTES,
    listen,
    MULTICAST_QPN,
    open,
    RemoteRange,
    VerbsError,
  };
}

export declare namespace direct {
  export type { Frame, Receiver, ReceiverOptions, SendEntry, SendQueueMemory };
  export { openReceiver, PacketFlag, SendEntryBuilder, traceFrame };
}

export declare namespace testing {
  export type { Expected, Fixture, FixtureOptions, OpenPair, Pair, PairOptions, Side, SimulatedOptions };
  export { checkBytes, checkPattern, fillPattern, openFixture, openPair, Simulator, Skip, skippable };
}

interface Address {
  readonly host: string;
  readonly port: number;
}

declare class AddressHandle extends Resource {
  readonly gid: string;
}

type AnyRequest = RcRequest | DatagramRequest;

interface AtomicWriteRequest extends AtRemote {
  opcode: 'atomic_write';
  value: bigint;
}

interface AtRemote extends Posted {
  remote: Remote;
  remoteOffset?: number;
}

interface BindRequest extends Posted {
  opcode: 'bind';
  window: MemoryWindow;
  local: Region | Slice;
  access: readonly WindowAccess[];
}

type Callback = (error?: Error | null) => void;

declare function checkBytes(actual: Memory, expected: Memory): void;

declare function checkPattern(memory: Memory, seed?: number): void;

interface CompareAndSwapRequest extends AtRemote {
  opcode: 'compare_and_swap';
  local: Local;
  compare: bigint;
  swap: bigint;
}

declare class Completion {
  get id(): bigint;
  get idNumber(): number;
  get ok(): boolean;
  get status(): CompletionStatus;
  get opcode(): CompletionKind;
  get length(): number;
  get immediate(): number | undefined;
  get invalidated(): number | undefined;
  get qpn(): number;
  get sourceQpn(): number;
  check(): this;
}

declare class CompletionBatch {
  constructor(capacity?: number);
  get length(): number;
  at(index: number): Completion;
  [Symbol.iterator](): Iterator<Completion>;
}

declare class CompletionError extends Error {
  readonly name = 'CompletionError';
  readonly code: CompletionStatus;
}

type CompletionKind =
  | 'atomic_write'
  | 'bind'
  | 'compare_and_swap'
  | 'fetch_and_add'
  | 'flush'
  | 'invalidate'
  | 'read'
  | 'receive'
  | 'receive_write'
  | 'send'
  | 'write';

declare class CompletionQueue extends Resource implements AsyncIterable<Completion> {
  readonly device: Device;
  get size(): number;
  poll(batch: CompletionBatch): number;
  wait(options?: CqWaitOptions): Promise<void>;
  next(options?: WaitOptions): Promise<Completion>;
  [Symbol.asyncIterator](): AsyncIterator<Completion>;
  resize(size: number): void;
}

type CompletionStatus =
  | 'bad_resp_err'
  | 'fatal_err'
  | 'general_err'
  | 'inv_eec_state_err'
  | 'inv_eecn_err'
  | 'loc_access_err'
  | 'loc_eec_op_err'
  | 'loc_len_err'
  | 'loc_prot_err'
  | 'loc_qp_op_err'
  | 'loc_rdd_viol_err'
  | 'mw_bind_err'
  | 'rem_abort_err'
  | 'rem_access_err'
  | 'rem_inv_rd_req_err'
  | 'rem_inv_req_err'
  | 'rem_op_err'
  | 'resp_timeout_err'
  | 'retry_exc_err'
  | 'rnr_retry_exc_err'
  | 'success'
  | 'wr_flush_err';

declare function connect(options: ConnectOptions): Promise<Connection>;

declare abstract class ConnectedQp<Request extends RcRequest> extends QueuePair<Request> {
  get endpoint(): Required<Endpoint>;
  write(local: Source | undefined, remote: Remote, options?: WriteOptions): Promise<void>;
  bind(window: MemoryWindow, local: Region | Slice, access: readonly WindowAccess[]): Promise<RemoteRange>;
  invalidate(rkey: number): Promise<void>;
}

declare class Connection implements Disposable, AsyncDisposable {
  readonly address: Address;
  readonly peerAddress: Address;
  readonly privateData: Buffer;
  readonly qp: RcQp;
  get pd(): ProtectionDomain;
  get closed(): boolean;
  send(local?: Source, options?: SendOptions): Promise<void>;
  receive(local?: Source): Promise<Completion>;
  write(local: Source | undefined, remote: Remote, options?: WriteOptions): Promise<void>;
  read(local: Source | undefined, remote: Remote, options?: FenceOption): Promise<void>;
  compareAndSwap(remote: Remote, compare: bigint, swap: bigint): Promise<bigint>;
  fetchAndAdd(remote: Remote, add: bigint): Promise<bigint>;
  stream(): ConnectionStream;
  ended(options?: WaitOptions): Promise<void>;
  disconnect(): Promise<void>;
  close(): void;
  [Symbol.dispose](): void;
  [Symbol.asyncDispose](): Promise<void>;
}

declare class ConnectionError extends Error {
  readonly name = 'ConnectionError';
  readonly code: ConnectionErrorCode;
  readonly privateData?: Buffer;
}

type ConnectionErrorCode =
  'ECONNABORTED' | 'ECONNREFUSED' | 'ECONNRESET' | 'ENETUNREACH' | 'ENOTFOUND' | 'EPROTO' | 'ETIMEDOUT';

interface ConnectionOptions {
  readonly device?: Device;
  readonly pd?: ProtectionDomain;
  readonly maxSend?: number;
  readonly maxReceive?: number;
  readonly keepAlive?: number;
  readonly ackTimeout?: number;
}

interface ConnectionRequest {
  readonly peerAddress: Address;
  readonly privateData: Buffer;
  accept(privateData?: PrivateData): void;
  reject(privateData?: PrivateData): void;
}

declare class ConnectionStream extends Duplex {
  readonly localAddress: string;
  readonly localPort: number;
  readonly remoteAddress: string;
  readonly remotePort: number;
  timeout: number;
  setTimeout(milliseconds: number, onTimeout?: () => void): this;
  setKeepAlive(enable?: boolean, _delay?: number): this;
  setNoDelay(): this;
  destroySoon(): void;
  ref(): this;
  unref(): this;
  _read(): void;
  _writev(
    chunks: {
      chunk: Buffer;
    }[],
    callback: Callback,
  ): void;
  _final(callback: Callback): void;
  _destroy(error: Error | null, callback: Callback): void;
}

interface ConnectOptions extends ConnectionOptions {
  readonly host?: string;
  readonly port: number | string;
  readonly privateData?: PrivateData;
  readonly timeout?: number;
  readonly signal?: AbortSignal;
}

declare const COUNTER_NAMES: readonly [
  'sent_pkts',
  'rcvd_pkts',
  'sent_bytes',
  'rcvd_bytes',
  'duplicate_request',
  'out_of_seq_request',
  'rcvd_rnr_err',
  'send_rnr_err',
  'rcvd_seq_err',
  'retry_exceeded_err',
  'retry_rnr_exceeded_err',
  'completer_retry_err',
  'send_err',
  'rdma_sends',
  'rdma_recvs',
  'req_cqe_error',
  'resp_cqe_error',
  'out_of_buffer',
  'malformed_pkts',
  'icrc_err',
  'foreign_pkts',
  'bad_pkey',
  'bad_qkey',
  'wire_sent_pkts',
  'wire_rcvd_pkts',
  'shm_sent_pkts',
  'shm_rcvd_pkts',
];

type CounterValues = Record<(typeof COUNTER_NAMES)[number], number>;

interface CqOptions {
  readonly size?: number;
}

interface CqWaitOptions extends WaitOptions {
  readonly solicitedOnly?: boolean;
}

interface DatagramRequest extends Posted, WriteOptions {
  opcode: 'send';
  local?: Source;
  to: Destination;
}

interface Destination {
  readonly ah: AddressHandle;
  readonly qpn: number;
  readonly qkey?: number;
}

declare class Device extends Resource implements AsyncDisposable {
  readonly name: string;
  readonly address: string;
  readonly limits: DeviceLimits;
  readonly features: ReadonlySet<Feature>;
  get port(): PortAttributes;
  get gids(): (string | undefined)[];
  indexOfGid(gid: string): number;
  counters(): CounterValues;
  createPd(): ProtectionDomain;
  createCq(options?: CqOptions): CompletionQueue;
  pollEvent(): DeviceEvent | undefined;
  nextEvent(options?: WaitOptions): Promise<DeviceEvent>;
  closeAll(): void;
  [Symbol.dispose](): void;
  [Symbol.asyncDispose](): Promise<void>;
}

interface DeviceEvent {
  readonly type: EventType;
  readonly source: Resource;
}

interface DeviceLimits {
  readonly maxPd: number;
  readonly maxRegion: number;
  readonly maxWindow: number;
  readonly maxCq: number;
  readonly maxQp: number;
  readonly maxSrq: number;
  readonly maxAddressHandle: number;
  readonly maxConnectionId: number;
  readonly maxMulticastGroup: number;
  readonly maxMulticastAttach: number;
  readonly maxCqSize: number;
  readonly maxQueueSize: number;
  readonly maxSge: number;
  readonly maxInline: number;
  readonly maxReadAtomic: number;
  readonly maxMessageSize: number;
}

type Devices = readonly [Device, Device];

interface Endpoint {
  readonly gid: string;
  readonly qpn: number;
  readonly psn: number;
  readonly mtu?: Mtu;
}

type ErrorCode =
  | 'EACCES'
  | 'EADDRINUSE'
  | 'EADDRNOTAVAIL'
  | 'EAFNOSUPPORT'
  | 'EBADF'
  | 'EBUSY'
  | 'ECANCELED'
  | 'EFAULT'
  | 'EINVAL'
  | 'EIO'
  | 'ENETUNREACH'
  | 'ENODATA'
  | 'ENODEV'
  | 'ENOENT'
  | 'ENOMEM'
  | 'ENOSPC'
  | 'EOPNOTSUPP'
  | 'EOVERFLOW'
  | 'EPROTONOSUPPORT';

type EventType =
  | 'client_reregister'
  | 'comm_est'
  | 'cq_err'
  | 'device_fatal'
  | 'gid_change'
  | 'lid_change'
  | 'path_mig'
  | 'path_mig_err'
  | 'pkey_change'
  | 'port_active'
  | 'port_err'
  | 'qp_access_err'
  | 'qp_fatal'
  | 'qp_last_wqe_reached'
  | 'qp_req_err'
  | 'sm_change'
  | 'sq_drained'
  | 'srq_err'
  | 'srq_limit_reached'
  | 'wq_fatal';

interface Expected extends Partial<Pick<Completion, (typeof FIELDS)[number]>> {
  readonly id?: number | bigint;
  readonly status?: CompletionStatus | readonly CompletionStatus[];
}

type Feature =
  | 'atomic'
  | 'atomic_write'
  | 'connections'
  | 'counters'
  | 'cq_resize'
  | 'drain'
  | 'events'
  | 'immediate'
  | 'indirect_keys'
  | 'inline'
  | 'invalidate'
  | 'multicast'
  | 'query'
  | 'rc'
  | 'read'
  | 'solicited'
  | 'srq'
  | 'srq_limit'
  | 'srq_resize'
  | 'uc'
  | 'ud'
  | 'window_type_1'
  | 'window_type_2'
  | 'zero_based';

interface FenceOption {
  fence?: boolean;
}

interface FetchAndAddRequest extends AtRemote {
  opcode: 'fetch_and_add';
  local: Local;
  add: bigint;
}

declare const FIELDS: readonly ['opcode', 'length', 'immediate', 'invalidated', 'qpn', 'sourceQpn'];

declare function fillPattern<T extends Memory>(memory: T, seed?: number): T;

declare class Fixture implements Disposable, AsyncDisposable {
  readonly devices: Devices;
  needs(...features: Feature[]): void;
  pair<Type extends QpType>(type: Type, options?: PairOptions<Type>): Pair<Type>;
  close(): void;
  [Symbol.dispose](): void;
  [Symbol.asyncDispose](): Promise<void>;
}

interface FixtureOptions extends OpenOptions {
  readonly devices?: Devices;
  readonly timeout?: number;
}

declare class Frame {
  count: number;
  queue: number;
  readonly offsets: Int32Array<ArrayBuffer>;
  readonly lengths: Int32Array<ArrayBuffer>;
  readonly flags: Uint16Array<ArrayBuffer>;
  ipv4ChecksumsOk: boolean;
}

declare class Gid {
  static readonly ZERO: Gid;
  readonly bytes: Uint8Array<ArrayBuffer>;
  readonly words: Int32Array<ArrayBuffer>;
  readonly isIpv4: boolean;
  readonly isMulticast: boolean;
  constructor(bytes: ArrayLike<number>);
  static ofIpv4(bytes: Iterable<number>): Gid;
  static parse(input: string, name?: string): Gid;
  get ip(): Uint8Array;
  get isUnspecified(): boolean;
  get isLinkLocal(): boolean;
  get isLoopback(): boolean;
  equals(other: Gid): boolean;
  standsAt(words: Int32Array, at: number): boolean;
  toFullString(): string;
  toString(): string;
}

declare const GRH_BYTES = 40;

declare class IndirectKey extends Resource {
  readonly pd: ProtectionDomain;
  readonly length: number;
  readonly remote: RemoteRange;
}

interface IndirectKeyOptions {
  readonly access?: readonly ('local_write' | RemoteAccess)[];
  readonly repeat?: number;
}

type IndirectPart =
  | Region
  | Slice
  | {
      readonly local: Region | Slice;
      readonly stride: number;
    };

interface InvalidateRequest extends Posted {
  opcode: 'invalidate';
  rkey: number;
}

declare function listen(options?: ListenOptions): Promise<Listener>;

declare class Listener extends Resource implements AsyncIterable<Connection>, AsyncDisposable {
  readonly address: Address;
  readonly pd: ProtectionDomain;
  accept(options?: WaitOptions): Promise<Connection>;
  [Symbol.asyncIterator](): AsyncIterator<Connection>;
  [Symbol.asyncDispose](): Promise<void>;
}

interface ListenOptions extends ConnectionOptions {
  readonly host?: string;
  readonly port?: number | string;
  readonly onRequest?: (request: ConnectionRequest) => unknown;
  readonly backlog?: number;
  readonly signal?: AbortSignal;
}

type Local = Registered | readonly Registered[];

type Memory = Region | Slice | Uint8Array;

declare class MemoryWindow extends Resource {
  readonly pd: ProtectionDomain;
  readonly type: 1 | 2;
  remote: RemoteRange;
}

type Mtu = 256 | 512 | 1024 | 2048 | 4096;

declare const MULTICAST_QPN = 16777215;

interface NicOptions extends RunOptions {
  readonly address?: string;
  readonly link?: 'auto' | 'udp';
}

declare function open(options?: OpenOptions): Promise<Device>;

declare function openFixture(options?: FixtureOptions): Promise<Fixture>;

interface OpenOptions extends SoftOptions {
  readonly provider?: ProviderName;
  readonly device?: string;
}

declare function openPair<Type extends QpType>(
  type: Type,
  options?: FixtureOptions & PairOptions<Type>,
): Promise<OpenPair<Type>>;

type OpenPair<Type extends QpType> = Pair<Type> & Pick<Fixture, 'needs' | 'close'> & Disposable & AsyncDisposable;

declare function openReceiver(options: ReceiverOptions): Promise<Receiver>;

declare const PacketFlag: Readonly<{
  l2Ok: number;
  l3Ok: number;
  l4Ok: number;
  fragment: number;
  ipOptions: number;
  l3Type: number;
  ipv4: number;
  ipv6: number;
  l4Type: number;
  tcp: number;
  udp: number;
  tcpEmptyAck: number;
  tcpDataAck: number;
}>;

declare class Pair<Type extends QpType = QpType> {
  readonly a: Side<Type>;
  readonly b: Side<Type>;
  connect(forA?: SettingsOfType[Type], forB?: SettingsOfType[Type]): this;
  sibling(): Pair<Type>;
}

interface PairOptions<Type extends QpType = QpType> extends Partial<QpCapacity> {
  readonly srq?: boolean;
  readonly wait?: 'poll' | 'event';
  readonly loopback?: boolean;
  readonly connect?: SettingsOfType[Type] | false;
}

type Part = Registered | Uint8Array;

interface Path {
  readonly gid: Gid;
  readonly sourceGidIndex: number;
  readonly hopLimit: number;
  readonly trafficClass: number;
  readonly flowLabel: number;
  readonly serviceLevel: number;
}

interface PathOptions {
  readonly gid: string;
  readonly sourceGidIndex?: number;
  readonly hopLimit?: number;
  readonly trafficClass?: number;
  readonly flowLabel?: number;
  readonly serviceLevel?: number;
}

interface PortAttributes {
  readonly number: number;
  readonly state: 'down' | 'init' | 'armed' | 'active';
  readonly mtu: Mtu;
}

interface Posted extends FenceOption {
  id?: number | bigint;
  signaled?: boolean;
}

type PrivateData = Uint8Array | string;

declare class ProtectionDomain extends Resource {
  readonly device: Device;
  alloc(length: number, options?: RegionOptions): Region;
  register(memory: ArrayBufferLike | ArrayBufferView, options?: RegionOptions): Region;
  createIndirectKey(parts: readonly IndirectPart[], options?: IndirectKeyOptions): IndirectKey;
  createWindow(options?: { readonly type?: 1 | 2 }): MemoryWindow;
  createAddressHandle(path: PathOptions): AddressHandle;
  createReplyHandle(received: Region | Slice | Uint8Array): AddressHandle;
  createSrq(options?: SrqOptions): SharedReceiveQueue;
  createQp<Type extends QpType>(options: QpOptions<Type>): QpOfType[Type];
}

type ProviderName = 'mana' | 'soft' | 'system' | 'virtio';

interface QpAttributes {
  state: QpState;
  port: number;
  pkeyIndex: number;
  access: number;
  qkey: number;
  path: Path | undefined;
  mtu: Mtu;
  remoteQpn: number;
  receivePsn: number;
  sendPsn: number;
  timeout: number;
  retryCount: number;
  rnrRetry: number;
  minRnrTimer: number;
  maxReadAtomic: number;
  maxDestReadAtomic: number;
  notifyDrained: boolean;
}

interface QpCapacity {
  readonly maxSend: number;
  readonly maxReceive: number;
  readonly maxSendSge: number;
  readonly maxReceiveSge: number;
  readonly maxInline: number;
}

interface QpOfType {
  rc: RcQp;
  uc: UcQp;
  ud: UdQp;
}

interface QpOptions<Type extends QpType = QpType> extends Partial<QpCapacity> {
  readonly type: Type;
  readonly cq: CompletionQueue;
  readonly receiveCq?: CompletionQueue;
  readonly srq?: SharedReceiveQueue;
}

interface QpSettings extends Omit<QpAttributes, 'access' | 'path'> {
  access: readonly RemoteAccess[];
  path: PathOptions | undefined;
}

type QpState = 'error' | 'init' | 'reset' | 'rtr' | 'rts' | 'sqd' | 'sqe';

type QpType = 'rc' | 'uc' | 'ud';

declare abstract class QueuePair<Request extends AnyRequest = AnyRequest> extends Resource {
  readonly pd: ProtectionDomain;
  abstract readonly type: QpType;
  readonly qpn: number;
  readonly capacity: QpCapacity;
  readonly sendCq: CompletionQueue;
  readonly receiveCq: CompletionQueue;
  get state(): QpState;
  query(): QpSettings;
  modify(
    settings: Partial<QpSettings> & {
      currentState?: QpState;
    },
  ): void;
  postSend(requests: Request | readonly Request[], count?: number): void;
  postReceive(requests: ReceiveRequest | readonly ReceiveRequest[], count?: number): void;
  receive(local?: Local): Promise<Completion>;
}

declare const RC_DEFAULTS: {
  timeout: number;
  retryCount: number;
  rnrRetry: number;
  minRnrTimer: number;
  maxReadAtomic: number;
  maxDestReadAtomic: number;
};

type RcConnectOptions = UcConnectOptions & Partial<typeof RC_DEFAULTS>;

declare class RcQp extends ConnectedQp<RcRequest> {
  readonly type = 'rc';
  connect(peer: Endpoint, options?: RcConnectOptions): void;
  send(local?: Source, options?: SendOptions): Promise<void>;
  read(local: Local | undefined, remote: Remote, options?: FenceOption): Promise<void>;
  compareAndSwap(remote: Remote, compare: bigint, swap: bigint): Promise<bigint>;
  fetchAndAdd(remote: Remote, add: bigint): Promise<bigint>;
  atomicWrite(remote: Remote, value: bigint): Promise<void>;
}

type RcRequest =
  | SendRequest
  | WriteRequest
  | ReadRequest
  | CompareAndSwapRequest
  | FetchAndAddRequest
  | AtomicWriteRequest
  | BindRequest
  | InvalidateRequest;

interface ReadRequest extends AtRemote {
  opcode: 'read';
  local?: Local;
}

declare class Receiver implements Disposable {
  readonly mode: 'ibv' | 'dv';
  readonly buffer: Uint8Array;
  get ended(): boolean;
  poll(): Frame;
  close(): void;
  [Symbol.dispose](): void;
}

interface ReceiveRequest {
  id?: number | bigint;
  local?: Local;
}

interface ReceiverOptions {
  readonly provider?: 'soft' | 'system';
  readonly device?: string;
  readonly mode?: 'auto' | 'ibv' | 'dv';
  readonly compress?: boolean;
  readonly queues?: number;
  readonly size?: number;
  readonly bufferSize?: number;
  readonly mac?: string;
  readonly replay?: string;
  readonly tap?: string;
}

declare class Region extends Resource {
  readonly pd: ProtectionDomain;
  readonly lkey: number;
  readonly rkey: number;
  get bytes(): Buffer;
  get address(): bigint;
  get length(): number;
  get remote(): RemoteRange;
  slice(start?: number, end?: number): Slice;
  covers(bytes: ArrayBufferView): boolean;
}

type RegionAccess = 'bind' | 'local_write' | 'remote_atomic' | 'remote_read' | 'remote_write' | 'zero_based';

interface RegionOptions {
  readonly access?: readonly RegionAccess[];
  readonly address?: bigint;
}

type Registered = Region | Slice | IndirectKey;

interface Remote {
  readonly address: bigint;
  readonly rkey: number;
  readonly length?: number;
}

type RemoteAccess = 'remote_atomic' | 'remote_read' | 'remote_write';

interface RemoteJson {
  readonly address: string;
  readonly rkey: number;
  readonly length: number;
}

declare class RemoteRange implements Remote {
  static readonly BYTES = 20;
  readonly address: bigint;
  readonly rkey: number;
  readonly length: number;
  constructor(address: bigint, rkey: number, length: number);
  static from(source: Uint8Array | RemoteJson | Required<Remote>): RemoteRange;
  slice(start?: number, end?: number): RemoteRange;
  toBytes(): Buffer;
  toJSON(): RemoteJson;
}

declare abstract class Resource implements Disposable {
  get closed(): boolean;
  close(): void;
  [Symbol.dispose](): void;
}

interface RunOptions {
  readonly faults?: readonly string[];
  readonly seed?: number;
  readonly capture?: string;
  readonly strict?: boolean;
  readonly explain?: boolean | ((line: string) => void);
}

interface SendEntry {
  readonly opcode: 'send' | 'write' | 'read';
  readonly signaled?: boolean;
  readonly solicited?: boolean;
  readonly immediate?: number;
  readonly destination?: {
    readonly gid: Uint8Array;
    readonly sourceGidIndex: number;
    readonly qpn: number;
    readonly key: bigint | number;
    readonly mac?: Uint8Array;
  };
  readonly remote?: {
    readonly address: bigint | number;
    readonly rkey: number;
  };
  readonly data:
    | readonly {
        readonly address: bigint | number;
        readonly length: number;
        readonly lkey: number;
      }[]
    | Uint8Array;
}

declare class SendEntryBuilder {
  constructor({ qpn, ring, record, register }: SendQueueMemory);
  add({ opcode, signaled, solicited, immediate, destination, remote, data }: SendEntry): number;
  ring(): void;
  release(counter: number): void;
}

interface SendOptions extends WriteOptions {
  invalidate?: number;
}

interface SendQueueMemory {
  readonly qpn: number;
  readonly ring: Uint8Array;
  readonly record: Uint8Array;
  readonly register: Uint8Array;
}

interface SendRequest extends Posted, SendOptions {
  opcode: 'send';
  local?: Source;
}

interface SettingsOfType {
  rc: RcConnectOptions;
  uc: UcConnectOptions;
  ud: {
    readonly qkey?: number;
  };
}

declare class SharedReceiveQueue extends Resource {
  get size(): number;
  get limit(): number;
  setLimit(limit: number): void;
  resize(size: number): void;
  postReceive(requests: ReceiveRequest | readonly ReceiveRequest[], count?: number): void;
}

declare class Side<Type extends QpType = QpType> {
  readonly device: Device;
  readonly pd: ProtectionDomain;
  readonly sendCq: CompletionQueue;
  readonly receiveCq: CompletionQueue;
  readonly srq: SharedReceiveQueue | undefined;
  readonly qp: QpOfType[Type];
  get peer(): Destination;
  alloc(length: number, access?: readonly RegionAccess[]): Region;
  postReceive(local?: Local, id?: number | bigint): void;
  sent(expected?: Expected): Promise<Completion>;
  received(expected?: Expected): Promise<Completion>;
  raised(type: EventType, source?: Disposable): Promise<void>;
  checkIdle(): void;
}

interface SimulatedOptions extends RunOptions {
  readonly address?: string;
  readonly mtu?: Mtu;
}

declare class Simulator implements Disposable {
  readonly seed: number;
  constructor(options?: {
    readonly seed?: number;
  });
  get now(): number;
  get digest(): string;
  random(): number;
  open(options?: SimulatedOptions): Device;
  sleep(milliseconds: number): Promise<void>;
  partition(...groups: readonly (readonly Device[])[]): void;
  heal(): void;
  close(): void;
  [Symbol.dispose](): void;
}

declare class Skip extends Error {
  readonly name = 'Skip';
}

declare function skippable<Context extends unknown[]>(
  body: (...context: Context) => unknown,
): (...context: Context) => Promise<void>;

declare class Slice {
  readonly region: Region;
  readonly bytes: Buffer;
  readonly address: bigint;
  readonly length: number;
  get remote(): RemoteRange;
  slice(start?: number, end?: number): Slice;
}

interface SoftOptions extends NicOptions {
  readonly thread?: 'caller' | 'worker';
}

type Source = Part | readonly Part[];

interface SrqOptions {
  readonly size?: number;
  readonly maxSge?: number;
}

declare const traceFrame: ({ count, queue, lengths, flags }: Frame) => string[];

type UcConnectOptions = Omit<PathOptions, 'gid'> & Partial<Pick<QpSettings, 'mtu' | 'access'>>;

declare class UcQp extends ConnectedQp<UcRequest> {
  readonly type = 'uc';
  connect(peer: Endpoint, options?: UcConnectOptions): void;
  send(local?: Source, options?: WriteOptions): Promise<void>;
}

type UcRequest =
  | (SendRequest & {
      invalidate?: never;
    })
  | WriteRequest
  | BindRequest
  | InvalidateRequest;

declare class UdQp extends QueuePair<DatagramRequest> {
  readonly type = 'ud';
  ready(options?: { readonly qkey?: number }): void;
  send(local: Source | undefined, to: Destination, options?: WriteOptions): Promise<void>;
  attach(group: string): void;
  detach(group: string): void;
}

declare class VerbsError extends Error {
  readonly name = 'VerbsError';
  readonly code: ErrorCode;
  readonly index?: number;
  constructor(code: ErrorCode, message: string, index?: number);
}

interface WaitOptions {
  readonly signal?: AbortSignal;
}

type WindowAccess = 'zero_based' | RemoteAccess;

interface WriteOptions extends FenceOption {
  immediate?: number;
  solicited?: boolean;
  inline?: boolean;
}

interface WriteRequest extends AtRemote, WriteOptions {
  opcode: 'write';
  local?: Source;
}

export {};
