/** `mlx5dv_create_mkey` speaks to the firmware. That one command is all of DEVX that the device has. */

import { unsupported } from '../../../host/uverbs/command.js';
import type { Ioctl, Method } from '../../../host/uverbs/ioctl.js';
import { checkRange } from '../../../model/errors.js';
import { MAX_INDIRECT_ELEMENTS } from '../../../nic/memory/regions.js';
import { KEY_IS_FREE, KeyContextAt, NUMBER_MASK } from '../layout.js';
import type { Mlx5Context } from './context.js';

const FIRMWARE_OBJECT = 0x1001;
const [CREATE, DESTROY] = [0x1000, 0x1001];
const [HANDLE, INPUT, OUTPUT] = [0x1000, 0x1001, 0x1002];

const CREATE_KEY = 0x200;
const KEY_CONTEXT_AT = 16;
const KEY_INDEX_AT = 8;

/** In the word of the domain: the key has signatures or encryption. */
const HAS_BLOCK_FORMAT = 1 << 30;

function create({ nic, pds, indirectKeys }: Mlx5Context, ioctl: Ioctl): void {
  const input = ioctl.input(INPUT);
  const context = input.subarray(KEY_CONTEXT_AT);
  if (context.length < KeyContextAt.End || input.readUInt16BE() !== CREATE_KEY) throw unsupported('DEVX');
  const domain = context.readInt32BE(KeyContextAt.Domain);
  if (domain & HAS_BLOCK_FORMAT || !(context[KeyContextAt.State] & KEY_IS_FREE)) {
    throw unsupported('firmware keys but plain indirect ones');
  }
  checkRange('the number of entries', context.readUInt32BE(KeyContextAt.LayoutSegments), 0, MAX_INDIRECT_ELEMENTS);
  const region = nic.createRegion(pds.get(domain & NUMBER_MASK));
  region.takeLowByteOf(context[KeyContextAt.Tag]);
  ioctl.outputHandle(HANDLE, indirectKeys.add(region));
  const output = Buffer.alloc(KEY_INDEX_AT + 4);
  output.writeUInt32BE(region.key >>> 8, KEY_INDEX_AT);
  ioctl.output(OUTPUT, output);
}

export const INDIRECT_KEY_METHODS: readonly Method<Mlx5Context>[] = [
  { object: FIRMWARE_OBJECT, method: CREATE, attributes: [HANDLE, INPUT, OUTPUT], run: create },
  {
    object: FIRMWARE_OBJECT,
    method: DESTROY,
    attributes: [HANDLE],
    run: ({ indirectKeys }, ioctl) => indirectKeys.destroy(ioctl.number(HANDLE)),
  },
];
