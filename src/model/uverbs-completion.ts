/** The kernel's `struct ib_uverbs_wc`. libibverbs lays its `ibv_wc` out in the same way. */
import { PORT_NUMBER } from './attributes.js';
import { CompletionFlag } from './codes.js';
import { getWord32, setWord32, type WorkCompletion } from './work.js';

const LITTLE = true;

export const enum CompletionAt {
  Id = 0,
  Status = 8,
  Opcode = 12,
  VendorError = 16,
  Length = 20,
  Immediate = 24,
  Qpn = 28,
  SourceQpn = 32,
  Flags = 36,
  PkeyIndex = 40,
  ServiceLevel = 44,
  Port = 46,
  End = 48,
}

/** RoCE has no service level here, so the kernel puts the network type in its place, and UCX reads that. */
const enum NetworkType {
  Ipv4 = 2,
  Ipv6 = 3,
}

export function writeCompletion(view: DataView, at: number, completion: WorkCompletion, isIpv4: boolean): void {
  const { flags } = completion;
  const networkType = isIpv4 ? NetworkType.Ipv4 : NetworkType.Ipv6;
  completion.id.write(view, at + CompletionAt.Id, LITTLE);
  view.setInt32(at + CompletionAt.Status, completion.status, LITTLE);
  view.setInt32(at + CompletionAt.Opcode, completion.opcode, LITTLE);
  view.setInt32(at + CompletionAt.Length, completion.length, LITTLE);
  setWord32(view, at + CompletionAt.Immediate, completion.immediate, (flags & CompletionFlag.Invalidated) !== 0);
  view.setInt32(at + CompletionAt.Qpn, completion.qpn, LITTLE);
  view.setInt32(at + CompletionAt.SourceQpn, completion.sourceQpn, LITTLE);
  view.setInt32(at + CompletionAt.Flags, flags, LITTLE);
  view.setUint8(at + CompletionAt.ServiceLevel, flags & CompletionFlag.Grh ? networkType : 0);
  view.setUint8(at + CompletionAt.Port, PORT_NUMBER);
}

export function readCompletion(view: DataView, at: number, completion: WorkCompletion): void {
  const flags = view.getInt32(at + CompletionAt.Flags, LITTLE);
  completion.id.read(view, at + CompletionAt.Id, LITTLE);
  completion.status = view.getInt32(at + CompletionAt.Status, LITTLE);
  completion.opcode = view.getInt32(at + CompletionAt.Opcode, LITTLE);
  completion.length = view.getInt32(at + CompletionAt.Length, LITTLE);
  completion.immediate = getWord32(view, at + CompletionAt.Immediate, (flags & CompletionFlag.Invalidated) !== 0);
  completion.qpn = view.getInt32(at + CompletionAt.Qpn, LITTLE);
  completion.sourceQpn = view.getInt32(at + CompletionAt.SourceQpn, LITTLE);
  completion.flags = flags;
}
