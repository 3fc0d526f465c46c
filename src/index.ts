/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export { connect, listen } from './connect.js';
export {
  type Mtu,
  MULTICAST_QPN,
  type PortAttributes,
  type QpCapacity,
  type QpState,
  type QpType,
} from './model/attributes.js';
export type { EventType } from './model/codes.js';
export type { CounterValues } from './model/counters.js';
export { type ErrorCode, VerbsError } from './model/errors.js';
export type { Fault } from './model/faults.js';
export type { Feature } from './model/features.js';
export type { Finding, FindingCall, FindingKind } from './model/finding.js';
export { GRH_BYTES } from './model/grh.js';
export type { DeviceLimits } from './model/limits.js';
export type { SourceFrame } from './model/stack.js';
export type { Address } from './net/addresses.js';
export type { Connection } from './net/connection.js';
export { ConnectionError, type ConnectionErrorCode } from './net/errors.js';
export type { ConnectionRequest, Listener, ListenOptions } from './net/listener.js';
export type { ConnectOptions } from './net/network.js';
export type { PrivateData } from './net/options.js';
export type { ConnectionStream } from './net/stream.js';
export { type OpenOptions, open, type ProviderName } from './open.js';
export type { AddressHandle } from './verbs/address-handle.js';
export type { PathOptions, RegionAccess, RemoteAccess, WindowAccess } from './verbs/arguments.js';
export {
  type Completion,
  CompletionBatch,
  CompletionError,
  type CompletionKind,
  type CompletionStatus,
} from './verbs/completion.js';
export type { CompletionQueue, CqOptions, CqWaitOptions } from './verbs/completion-queue.js';
export type { Endpoint, RcConnectOptions, RcQp, UcConnectOptions, UcQp } from './verbs/connected.js';
export type { UdQp } from './verbs/datagram.js';
export type { Device, DeviceEvent } from './verbs/device.js';
export type { Faults } from './verbs/faults.js';
export type { IndirectKey, IndirectKeyOptions, IndirectPart } from './verbs/indirect-key.js';
export type { MemoryWindow, Region, Slice } from './verbs/memory.js';
export type { ProtectionDomain, QpOfType, RegionOptions } from './verbs/protection-domain.js';
export type { QpOptions, QpSettings, QueuePair } from './verbs/queue-pair.js';
export type { SharedReceiveQueue, SrqOptions } from './verbs/receives.js';
export { type Remote, type RemoteJson, RemoteRange } from './verbs/remote.js';
export type {
  AtomicWriteRequest,
  BindRequest,
  CompareAndSwapRequest,
  DatagramRequest,
  Destination,
  FenceOption,
  FetchAndAddRequest,
  InvalidateRequest,
  Local,
  Part,
  RcRequest,
  ReadRequest,
  ReceiveRequest,
  Registered,
  SendOptions,
  SendRequest,
  Source,
  UcRequest,
  WriteOptions,
  WriteRequest,
} from './verbs/requests.js';
export type { Resource } from './verbs/resource.js';
export type { WaitOptions } from './verbs/waiters.js';
