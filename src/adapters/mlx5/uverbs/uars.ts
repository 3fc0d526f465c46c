/** A program allocates pages of registers (UARs) and maps them. All of a context's are the same page. */
import { Handles } from '../../../host/handles.js';
import type { Ioctl, Method } from '../../../host/uverbs/ioctl.js';
import { NumberTable } from '../../../model/collections.js';
import { checkRange, VerbsError } from '../../../model/errors.js';
import type { Mlx5Context } from './context.js';
import { registersMapping } from './pages.js';

const MAX_UARS = 4096;

/** A UAR's page id is its handle, which the command that makes a completion queue has 16 bits for. */
export const newUars = (): Handles<{ destroy(): void }> => new Handles('UAR', new NumberTable(1, 0xffff));

const UAR = 0x1008;
const [HANDLE, TYPE, OFFSET, LENGTH, PAGE_ID] = [0x1000, 0x1001, 0x1002, 0x1003, 0x1004];
const [BLUE_FLAME, UNCACHED] = [0, 1];

function allocate({ uars }: Mlx5Context, ioctl: Ioctl): void {
  checkRange('the type of a UAR', ioctl.number(TYPE), BLUE_FLAME, UNCACHED);
  if (uars.size === MAX_UARS) throw new VerbsError('ENOMEM', `the context already has its ${MAX_UARS} UARs`);
  const { offset, length } = registersMapping();
  const handle = uars.add({ destroy() {} });
  ioctl.outputHandle(HANDLE, handle);
  ioctl.outputNumber(OFFSET, offset);
  ioctl.outputNumber(LENGTH, length);
  ioctl.outputNumber(PAGE_ID, handle);
}

export const UAR_METHODS: readonly Method<Mlx5Context>[] = [
  { object: UAR, method: 0x1000, attributes: [HANDLE, TYPE, OFFSET, LENGTH, PAGE_ID], run: allocate },
  {
    object: UAR,
    method: 0x1001,
    isDestroy: true,
    attributes: [HANDLE],
    run: ({ uars }, ioctl) => uars.destroy(ioctl.number(HANDLE)),
  },
];
