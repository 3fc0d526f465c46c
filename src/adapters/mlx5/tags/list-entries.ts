/** A program changes the list of tags with send entries, on any queue pair of the shared receive queue. */
import { KeyedAddress } from '../../../model/work.js';
import { DataAt, END_OF_LIST } from '../layout.js';
import { ListAt, ListFlag, ListOperation, OutcomeAt, SUCCESS, TagEvent, TagReport } from './layout.js';
import type { TaggedBuffer, TagList } from './list.js';

const EVENTS = [TagEvent.Synchronized, TagEvent.Appended, TagEvent.Removed];

function readBuffer(view: DataView, at: number): TaggedBuffer {
  const data = at + ListAt.End;
  const place = new KeyedAddress();
  place.key = view.getInt32(data + DataAt.Key);
  place.address.read(view, data + DataAt.Address, false);
  const length = place.key === END_OF_LIST ? 0 : view.getUint32(data + DataAt.Length);
  return { tag: view.getBigUint64(at + ListAt.Tag), mask: view.getBigUint64(at + ListAt.Mask), place, length };
}

/** Reads from behind the control segment. Returns the request's effect, or else what is wrong with it. */
export function readListOperation(
  list: TagList,
  view: DataView,
  at: number,
  end: number,
  report: (report: TagReport) => void,
): (() => string | undefined) | string {
  const operation: ListOperation = view.getUint8(at + ListAt.Operation) >> 4;
  const isAppend = operation === ListOperation.Append;
  if (at + ListAt.End + (isAppend ? DataAt.End : 0) > end) return 'the entry ends before its list operation does';
  if (operation >= EVENTS.length) return `the device has no list operation ${operation}`;
  const [flags, index] = [view.getUint8(at + ListAt.Flags), view.getUint16(at + ListAt.Index)];
  const seen = flags & ListFlag.HasCount ? view.getUint16(at + ListAt.UnexpectedCount) : undefined;
  const buffer = isAppend ? readBuffer(view, at) : undefined;

  return () => {
    const refusal = buffer && list.append(buffer, index);
    if (refusal) return refusal;
    const isDone = operation !== ListOperation.Remove || list.remove(index);
    list.synchronize(seen);
    const outcome = Buffer.alloc(OutcomeAt.End);
    outcome[OutcomeAt.Success] = isDone ? SUCCESS : 0;
    outcome.writeUInt16BE(list.delivered, OutcomeAt.UnexpectedCount);
    if (flags & ListFlag.Signaled) report(new TagReport(EVENTS[operation], 0, outcome));
    return undefined;
  };
}
