import { CompletionFlag, CompletionOpcode, Status } from '../../model/codes.js';
import type { Clock } from '../../model/environment.js';
import type { RingDump } from '../../model/ring-dump.js';
import { TWO_TO_32 } from '../../model/work.js';
import type { CompletionSink, DeviceCompletion } from '../../nic/seam.js';
import type { CompletionRing } from './completion-ring.js';
import type { Compressor } from './compression.js';
import { dumpCompletions } from './dump.js';
import { writeFrameReport } from './ethernet.js';
import { CqeAt, CqeFlag, CqeOpcode, HAS_GRH, NUMBER_MASK, RoceType, Syndrome } from './layout.js';
import { NO_USER_INDEX } from './receive-ring.js';

/** The device's clock counts nanoseconds. */
export const TICKS_PER_MILLISECOND = 1e6;

const SYNDROMES: Partial<Record<Status, Syndrome>> = {
  [Status.LocalLength]: Syndrome.LocalLength,
  [Status.LocalQpOperation]: Syndrome.LocalQpOperation,
  [Status.LocalProtection]: Syndrome.LocalProtection,
  [Status.Flushed]: Syndrome.Flushed,
  [Status.WindowBind]: Syndrome.WindowBind,
  [Status.BadResponse]: Syndrome.BadResponse,
  [Status.LocalAccess]: Syndrome.LocalAccess,
  [Status.RemoteInvalidRequest]: Syndrome.RemoteInvalidRequest,
  [Status.RemoteAccess]: Syndrome.RemoteAccess,
  [Status.RemoteOperation]: Syndrome.RemoteOperation,
  [Status.RetryExceeded]: Syndrome.RetryExceeded,
  [Status.RnrRetryExceeded]: Syndrome.RnrRetryExceeded,
};

/** They have no public list. These are the ones that logs of ConnectX cards show with each status. */
const VENDOR_SYNDROMES: Partial<Record<Status, number>> = {
  [Status.LocalLength]: 0xd7,
  [Status.LocalQpOperation]: 0x68,
  [Status.LocalProtection]: 0x52,
  [Status.Flushed]: 0xf9,
  [Status.WindowBind]: 0x78,
  [Status.RemoteInvalidRequest]: 0x8a,
  [Status.RemoteAccess]: 0x88,
  [Status.RemoteOperation]: 0x89,
  [Status.RetryExceeded]: 0x81,
  [Status.RnrRetryExceeded]: 0x87,
};
/** A protection error where the card writes to memory. */
const SCATTER_PROTECTION = 0x33;

function vendorSyndromeOf({ status, isSend, opcode }: DeviceCompletion): number {
  const scatters = !isSend || opcode === CompletionOpcode.Read;
  return status === Status.LocalProtection && scatters ? SCATTER_PROTECTION : (VENDOR_SYNDROMES[status] ?? 0);
}

export const statusOf = (syndrome: Syndrome): Status =>
  Number(Object.entries(SYNDROMES).find(([, known]) => known === syndrome)?.[0] ?? Status.LocalQpOperation);

function opcodeOf({ status, isSend, opcode, flags }: DeviceCompletion): CqeOpcode {
  if (status !== Status.Success) return isSend ? CqeOpcode.SendError : CqeOpcode.ReceiveError;
  if (isSend) return CqeOpcode.Sent;
  if (opcode === CompletionOpcode.ReceiveWrite) return CqeOpcode.ReceivedWrite;
  if (flags & CompletionFlag.Immediate) return CqeOpcode.ReceivedWithImmediate;
  return flags & CompletionFlag.Invalidated ? CqeOpcode.ReceivedWithInvalidate : CqeOpcode.Received;
}

export interface CompletionReport {
  /** Adds to an entry that has been filled as usual. Returns its opcode, unless that is the usual one too. */
  write(view: DataView, at: number, status: Status): CqeOpcode | undefined;
}

/** Turns completions into entries. Their ids are those that `SendEntries` and `ReceiveRing` gave the requests. */
export class CompletionEntries implements CompletionSink {
  /** By QPN, for receives that came from a shared queue. */
  readonly userIndices = new Map<number, number>();
  private readonly grhBits: number;

  constructor(
    readonly ring: CompletionRing,
    private readonly clock: Pick<Clock, 'now'>,
    isIpv4: boolean,
    private readonly compressor?: Compressor,
  ) {
    this.grhBits = HAS_GRH | ((isIpv4 ? RoceType.Ipv4 : RoceType.Ipv6) << 24);
  }

  write(completion: DeviceCompletion): boolean {
    const at = this.ring.claim();
    if (at < 0) return false;
    if (this.compressor?.compress(at, completion)) return true;
    this.fill(at, completion);
    const own = (completion.report as CompletionReport | undefined)?.write(this.ring.stage.view, at, completion.status);
    this.ring.seal(at, own ?? opcodeOf(completion), completion.solicited ? CqeFlag.Solicited : 0);
    return true;
  }

  publish(): void {
    this.ring.publish();
  }

  dump(): RingDump {
    return dumpCompletions(this.ring.place, this.ring.produced);
  }

  private fill(at: number, completion: DeviceCompletion): void {
    const { view } = this.ring.stage;
    const { id, qpn, status, isSend } = completion;
    const userIndex = !isSend && id.high === NO_USER_INDEX ? (this.userIndices.get(qpn) ?? 0) : id.high;
    view.setInt32(at + CqeAt.UserIndex, userIndex & NUMBER_MASK);
    view.setInt32(at + CqeAt.Qpn, isSend ? (id.high & ~NUMBER_MASK) | qpn : qpn);
    view.setUint16(at + CqeAt.Counter, id.low);
    if (status !== Status.Success) {
      view.setUint8(at + CqeAt.VendorSyndrome, vendorSyndromeOf(completion));
      view.setUint8(at + CqeAt.Syndrome, SYNDROMES[status] ?? 0);
      return;
    }
    const ticks = this.clock.now * TICKS_PER_MILLISECOND;
    view.setInt32(at + CqeAt.Timestamp, ticks / TWO_TO_32);
    view.setInt32(at + CqeAt.Timestamp + 4, ticks);
    view.setInt32(at + CqeAt.Length, completion.length);
    view.setInt32(at + CqeAt.Immediate, completion.immediate);
    view.setInt32(at + CqeAt.Source, completion.sourceQpn | (completion.flags & CompletionFlag.Grh ? this.grhBits : 0));
    if (completion.frameFlags !== 0) writeFrameReport(view, at, completion);
  }
}
