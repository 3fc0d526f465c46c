/** The methods of the ioctl ABI that no `write` command stands in for. Their attributes are numbered from 0. */

import { PORT_NUMBER } from '../../model/attributes.js';
import { Access } from '../../model/codes.js';
import { checkRange, invalid, VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { Word64 } from '../../model/work.js';
import { ProbeRefusal } from '../call.js';
import { GID_ENTRY, SCATTER_ELEMENT } from './abi.js';
import { Command, NO_BUFFER } from './command.js';
import type { Context } from './context.js';
import { checkPort, completionVectors, PORT_SPEED } from './device-commands.js';
import type { VerbsFile } from './file.js';
import { type Ioctl, type Method, ObjectId, PROVIDER_IN, PROVIDER_OUT } from './ioctl.js';

const ROCE_V2 = 2;
export const TAKES_OPTIONAL_ACCESS = 1;
const PREFETCH_FOR_WRITING = 1;
const LAST_ADVICE = 2;

const gidsOf = ({ nic, family }: Context): (Gid | undefined)[] => nic.port.gidTable(family.addressIndexes);

function gidEntry({ host, family }: Context, gid: Gid | undefined, index: number): Buffer | undefined {
  const ofRoce = family.ownFabric ? {} : { gid_type: ROCE_V2, netdev_ifindex: host.device.index };
  const entry = { gid_index: index, port_num: PORT_NUMBER, ...ofRoce };
  return gid && GID_ENTRY.encode({ ...entry, gid: gid.bytes });
}

function checkNoFlags(flags: number): void {
  if (flags !== 0) throw invalid('no flags are known');
}

function invokeWrite(file: VerbsFile, ioctl: Ioctl): void {
  const [coreIn, coreOut, code] = [0, 1, 2];
  const command = new Command(
    ioctl.call,
    ioctl.input(coreIn),
    ioctl.outputBuffer(coreOut),
    ioctl.input(PROVIDER_IN),
    ioctl.outputBuffer(PROVIDER_OUT),
  );
  file.execute(ioctl.number(code), command);
}

function getContext(file: VerbsFile, ioctl: Ioctl): void {
  const [vectors, coreSupport] = [0, 1];
  const command = new Command(ioctl.call, Buffer.alloc(0), NO_BUFFER, ioctl.input(PROVIDER_IN));
  file.createContext(command);
  if (command.providerResponse) ioctl.output(PROVIDER_OUT, command.providerResponse);
  ioctl.outputNumber(vectors, completionVectors());
  ioctl.outputNumber(coreSupport, TAKES_OPTIONAL_ACCESS);
}

function queryGidTable(context: Context, ioctl: Ioctl): void {
  const [entrySize, flags, table, count] = [0, 1, 2, 3];
  const size = checkRange('the size of an entry', ioctl.number(entrySize), 1, 0xffff);
  const entries = gidsOf(context).flatMap((gid, index) => gidEntry(context, gid, index) ?? []);
  checkNoFlags(ioctl.number(flags));
  if (ioctl.outputBuffer(table).length < entries.length * size)
    throw invalid(`the table has ${entries.length} entries`);
  ioctl.output(table, Buffer.concat(entries.map((entry) => Buffer.concat([entry], size))));
  ioctl.outputNumber(count, entries.length);
}

function queryGidEntry(context: Context, ioctl: Ioctl): void {
  const [port, index, flags, result] = [0, 1, 2, 3];
  checkPort(ioctl.number(port));
  checkNoFlags(ioctl.number(flags));
  const gids = gidsOf(context);
  const wanted = checkRange('the index', ioctl.number(index), 0, gids.length - 1);
  const entry = gidEntry(context, gids[wanted], wanted);
  if (!entry) {
    // Whether the program sees the errno depends on which of the two it has called, so the line is no reproach.
    context.run.explain(
      'a slot of the GID table is empty: ibv_query_gid gives zeros for it, and ibv_query_gid_ex ENODATA',
    );
    throw new ProbeRefusal('ENODATA', 'that slot of the GID table is empty');
  }
  ioctl.output(result, entry);
}

function queryPortSpeed({ nic, run }: Context, ioctl: Ioctl): void {
  const [port, speed] = [0, 1];
  checkPort(ioctl.number(port));
  nic.port.refresh();
  ioctl.outputNumber(speed, run.portState === 'active' ? PORT_SPEED : 0);
}

/** The device keeps no page tables to fill, so a prefetch only has its ranges checked. */
function adviseRegion(context: Context, ioctl: Ioctl): void {
  const [pdHandle, advice, , elements] = [0, 1, 2, 3];
  const pd = context.pds.get(ioctl.number(pdHandle));
  const isForWriting = checkRange('the advice', ioctl.number(advice), 0, LAST_ADVICE) === PREFETCH_FOR_WRITING;
  const needed = Access.OnDemand | (isForWriting ? Access.LocalWrite : 0);
  const list = ioctl.input(elements);
  const address = new Word64();
  for (let at = 0; at + SCATTER_ELEMENT.size <= list.length; at += SCATTER_ELEMENT.size) {
    const { addr, length, lkey } = SCATTER_ELEMENT.read(list, at);
    const region = context.nic.keys.findLocal(lkey);
    if (region?.pd !== pd) throw new VerbsError('ENOENT', 'the key is not that of a region of this domain');
    if ((region.access & needed) !== needed) throw invalid('the region is not paged on demand, or not writable');
    address.setBigInt(addr);
    if (!region.covers(region.offsetOf(address), length)) throw new VerbsError('EFAULT', 'the range leaves its region');
  }
}

function allocateEvents(context: Context, ioctl: Ioctl): void {
  context.openEvents(ioctl.call, ioctl.descriptorAddress(0));
}

/** These can come before the file has a context. */
export const FILE_METHODS: readonly Method<VerbsFile>[] = [
  { object: ObjectId.Device, method: 0, attributes: 3, run: invokeWrite },
  { object: ObjectId.Device, method: 3, attributes: 2, run: getContext },
];

export const METHODS: readonly Method[] = [
  { object: ObjectId.Device, method: 5, attributes: 4, verb: 'query_gid', run: queryGidTable },
  { object: ObjectId.Device, method: 6, attributes: 4, verb: 'query_gid', run: queryGidEntry },
  { object: ObjectId.Device, method: 7, attributes: 2, verb: 'query_port', run: queryPortSpeed },
  { object: ObjectId.Region, method: 2, attributes: 4, verb: 'advise_mr', run: adviseRegion },
  { object: ObjectId.AsyncEvent, method: 0, attributes: 1, run: allocateEvents },
];
