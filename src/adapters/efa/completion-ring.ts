import { CompletionFlag, CompletionOpcode, Status, StatusDetail } from '../../model/codes.js';
import type { RingDump } from '../../model/ring-dump.js';
import type { CompletionSink, DeviceCompletion } from '../../nic/seam.js';
import { storeRelease } from '../../os/ordering.js';
import type { AddressHandleNumbers } from './address-handles.js';
import { dumpCompletions } from './dump.js';
import { COUNT_MASK, CqeAt, CqeFlag, EfaStatus, NO_ADDRESS_HANDLE, Operation, PageWord, type Queue } from './layout.js';

/** libefa turns each back into the status on its left. */
const STATUSES: Partial<Record<Status, EfaStatus>> = {
  [Status.LocalLength]: EfaStatus.BadLength,
  [Status.LocalQpOperation]: EfaStatus.UnsupportedOperation,
  [Status.LocalProtection]: EfaStatus.InvalidLkey,
  [Status.Flushed]: EfaStatus.Flushed,
  [Status.BadResponse]: EfaStatus.RemoteBadStatus,
  [Status.RemoteInvalidRequest]: EfaStatus.RemoteBadLength,
  [Status.RemoteAccess]: EfaStatus.RemoteBadAddress,
  [Status.RemoteOperation]: EfaStatus.RemoteUnknownPeer,
  [Status.RnrRetryExceeded]: EfaStatus.RemoteNotReady,
  [Status.RemoteInvalidDatagram]: EfaStatus.RemoteBadQpn,
  [Status.RemoteAbort]: EfaStatus.RemoteAbort,
  [Status.ResponseTimeout]: EfaStatus.Unresponsive,
};

const DETAILS: Partial<Record<StatusDetail, [Status, EfaStatus]>> = {
  [StatusDetail.BadAddress]: [Status.LocalQpOperation, EfaStatus.InvalidAddressHandle],
  [StatusDetail.NeverAnswered]: [Status.ResponseTimeout, EfaStatus.Unreachable],
  [StatusDetail.FeatureMismatch]: [Status.RemoteInvalidRequest, EfaStatus.RemoteFeatureMismatch],
};

/** A fault rule can ask for a status that EFA does not have. */
function errorOf({ status, detail }: DeviceCompletion): EfaStatus {
  const finer = DETAILS[detail];
  if (finer?.[0] === status) return finer[1];
  return STATUSES[status] ?? (status === Status.RetryExceeded ? EfaStatus.Unresponsive : EfaStatus.InternalError);
}

function operationOf(opcode: CompletionOpcode): Operation {
  if (opcode === CompletionOpcode.Write || opcode === CompletionOpcode.ReceiveWrite) return Operation.Write;
  return opcode === CompletionOpcode.Read ? Operation.Read : Operation.Send;
}

export class CompletionRing implements CompletionSink {
  /** Of the queue pairs whose receives complete here, by their numbers. */
  readonly handlesOf = new Map<number, AddressHandleNumbers>();

  /** `written` wraps at 32 bits. The launcher begins where the device has stopped. */
  constructor(
    readonly queue: Queue,
    protected written = 0,
  ) {}

  /** As far as the doorbell tells, which is exact at an arming. */
  get unread(): number {
    return (this.written - this.queue.words[PageWord.Doorbell]) & COUNT_MASK;
  }

  write(completion: DeviceCompletion): boolean {
    const { queue, written } = this;
    const { view } = queue;
    const at = queue.offsetOf(written);
    // The first lap has phase 1.
    let flags =
      (written & queue.entries ? 0 : CqeFlag.Phase) | (operationOf(completion.opcode) << CqeFlag.OperationShift);
    for (let word = 4; word < queue.entryBytes; word += 4) view.setInt32(at + word, 0);
    view.setUint16(at + CqeAt.Qpn, completion.qpn, true);
    if (completion.isSend) flags |= CqeFlag.SendQueue;
    else flags |= CqeFlag.ReceiveQueue | this.writeReceive(at, completion);
    const status = completion.status === Status.Success ? EfaStatus.Ok : errorOf(completion);
    storeRelease(
      queue.words,
      at >> 2,
      completion.id.low | (status << (8 * CqeAt.Status)) | (flags << (8 * CqeAt.Flags)),
    );
    this.written = (written + 1) | 0;
    queue.words[PageWord.Progress] = this.written;
    return true;
  }

  /** Each entry shows as it is written. */
  publish(): void {}

  dump(): RingDump {
    return dumpCompletions(this.queue, this.written, (this.written - this.unread) | 0);
  }

  /** Returns further flags. */
  private writeReceive(at: number, completion: DeviceCompletion): number {
    const { view, bytes, entryBytes } = this.queue;
    const { source, length } = completion;
    const hasSource = completion.status === Status.Success;
    const handle = hasSource ? this.handlesOf.get(completion.qpn)?.numberOf(source) : undefined;
    view.setUint16(at + CqeAt.Length, length, true);
    view.setUint16(at + CqeAt.AddressHandle, handle ?? NO_ADDRESS_HANDLE, true);
    view.setUint16(at + CqeAt.SourceQpn, completion.sourceQpn, true);
    view.setInt32(at + CqeAt.Immediate, completion.immediate, true);
    if (entryBytes === CqeAt.WideEnd) {
      if (completion.opcode === CompletionOpcode.ReceiveWrite) view.setUint16(at + CqeAt.Source, length >>> 16, true);
      else if (handle === NO_ADDRESS_HANDLE) bytes.set(source.bytes, at + CqeAt.Source);
    }
    return (
      (completion.flags & CompletionFlag.Immediate ? CqeFlag.Immediate : 0) |
      (completion.isUnsolicited ? CqeFlag.Unsolicited : 0)
    );
  }
}
