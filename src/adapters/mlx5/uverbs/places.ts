/** Where a command says that the program keeps its rings. */

import type { Command } from '../../../host/uverbs/command.js';
import { checkRange } from '../../../model/errors.js';
import { LARGEST_SEND_ENTRY, RecordAt, SEGMENT_BYTES } from '../layout.js';
import type { ReceivePlace } from '../receive-ring.js';
import type { RingPlace } from '../ring-place.js';

/** Refuses a ring that the kernel could not pin. */
export function checkPlace<Place extends Omit<RingPlace, 'space'>>(command: Command, place: Place): Place & RingPlace {
  checkRange('the size of an entry', place.entryBytes, 0, LARGEST_SEND_ENTRY);
  const space = command.call.client.memory;
  if (place.count > 0) {
    space.checkMapped(place.address, place.count * place.entryBytes, true);
    space.read(place.record, RecordAt.End);
  }
  return { ...place, space };
}

/** The same for the receives of a queue pair or a work queue, whose commands have these fields in common. */
export function checkReceives(
  command: Command,
  request: Record<'buf_addr' | 'db_addr' | 'rq_wqe_count' | 'rq_wqe_shift', number>,
  userIndex: number,
  hasSignature: boolean,
): ReceivePlace {
  return checkPlace(command, {
    address: request.buf_addr,
    record: request.db_addr,
    count: request.rq_wqe_count,
    entryBytes: 2 ** request.rq_wqe_shift,
    isLinked: false,
    headerBytes: hasSignature ? SEGMENT_BYTES : 0,
    userIndex,
  });
}
