/** A process that has a copy of a context's descriptor can import the context, and then its objects by their handles. */
import { completionVectors } from '../../../host/uverbs/device-commands.js';
import { type Ioctl, type Method, ObjectId } from '../../../host/uverbs/ioctl.js';
import { TAKES_OPTIONAL_ACCESS } from '../../../host/uverbs/methods.js';
import type { Mlx5Context } from './context.js';

const [CONTEXT, PD_HANDLE, PD_NUMBER] = [0x1000, 0x1000, 0x1001];
const [DM_HANDLE, DM_OFFSET, DM_PAGE, DM_LENGTH] = [0x1000, 0x1001, 0x1002, 0x1003];

function queryContext(context: Mlx5Context, ioctl: Ioctl): void {
  const [vectors, coreSupport] = [0, 1];
  ioctl.outputNumber(vectors, completionVectors());
  ioctl.outputNumber(coreSupport, TAKES_OPTIONAL_ACCESS);
  ioctl.output(CONTEXT, context.description);
  context.isImported = true;
}

function queryPd({ pds }: Mlx5Context, ioctl: Ioctl): void {
  pds.get(ioctl.number(PD_HANDLE));
  ioctl.outputNumber(PD_NUMBER, ioctl.number(PD_HANDLE));
}

function queryRegion({ regions }: Mlx5Context, ioctl: Ioctl): void {
  const [handle, lkey, rkey, length, iova] = [0, 1, 2, 3, 4];
  const region = regions.get(ioctl.number(handle));
  const long = (value: bigint): Uint8Array => new Uint8Array(BigUint64Array.of(value).buffer);
  ioctl.outputNumber(lkey, region.lkey);
  ioctl.outputNumber(rkey, region.key);
  ioctl.output(length, long(BigInt(region.length)));
  ioctl.output(iova, long(region.iova.toBigInt()));
}

function queryDeviceMemory({ deviceMemories }: Mlx5Context, ioctl: Ioctl): void {
  const { index, length } = deviceMemories.get(ioctl.number(DM_HANDLE));
  ioctl.outputNumber(DM_OFFSET, 0);
  ioctl.outputNumber(DM_PAGE, index);
  ioctl.outputNumber(DM_LENGTH, length);
}

export const IMPORT_METHODS: readonly Method<Mlx5Context>[] = [
  { object: ObjectId.Device, method: 4, attributes: [0, 1, CONTEXT], run: queryContext },
  { object: ObjectId.Pd, method: 0x1000, attributes: [PD_HANDLE, PD_NUMBER], run: queryPd },
  { object: ObjectId.Region, method: 3, attributes: 5, run: queryRegion },
  {
    object: ObjectId.DeviceMemory,
    method: 0x1001,
    attributes: [DM_HANDLE, DM_OFFSET, DM_PAGE, DM_LENGTH],
    run: queryDeviceMemory,
  },
];
