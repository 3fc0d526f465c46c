import { constants } from 'node:os';
import type { Path } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import type {
  ProviderAddressHandle,
  ProviderPd,
  ProviderRegion,
  ProviderWindow,
  QpRequest,
} from '../../model/provider.js';
import { Word64 } from '../../model/work.js';
import { checkRegionAccess } from '../../nic/memory/regions.js';
import { pin } from '../pin.js';
import { ADDRESS, REGION, WINDOW } from './abi.js';
import { encodePath } from './attributes.js';
import { created, destroyed, type Pointer, structAt } from './foreign.js';
import type { Libibverbs } from './libibverbs.js';
import type { SystemProvider } from './provider.js';
import { SystemQp } from './queue-pair.js';
import { windowIndex } from './sends.js';
import { SystemSrq } from './shared-receive-queue.js';

let lastAddressHandle = 0;

export class SystemPd implements ProviderPd {
  readonly pointer: Pointer;
  private readonly verbs: Libibverbs;

  constructor(readonly device: SystemProvider) {
    this.verbs = device.context.verbs;
    this.pointer = created('ibv_alloc_pd', this.verbs.ibv_alloc_pd(device.context.pointer));
  }

  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion {
    const { regions } = this.device;
    checkRegionAccess(access);
    const memory = pin(bytes);
    const region = this.verbs.ibv_reg_mr_iova2(this.pointer, bytes, bytes.length, iova, access);
    const pointer = created('ibv_reg_mr', region, { ENOMEM: 'is `ulimit -l` high enough?' });
    const { lkey, rkey } = structAt(REGION, pointer);
    regions.set(lkey, { pointer, memory });
    const destroy = (): void => {
      const result = this.verbs.ibv_dereg_mr(pointer);
      // That is how the kernel's Soft-RoCE says that a window is still bound.
      destroyed('ibv_dereg_mr', result === constants.errno.EINVAL ? constants.errno.EBUSY : result);
      regions.delete(lkey);
    };
    return { lkey, rkey, destroy };
  }

  createWindow(type: 1 | 2): ProviderWindow {
    const { windows, context } = this.device;
    const pointer = created('ibv_alloc_mw', context.operations.alloc_mw(this.pointer, type));
    const key = structAt(WINDOW, pointer).rkey;
    windows.set(windowIndex(key), { pointer, type });
    const destroy = (): void => {
      destroyed('ibv_dealloc_mw', context.operations.dealloc_mw(pointer));
      windows.delete(windowIndex(key));
    };
    return { key, destroy };
  }

  createAddressHandle(path: Path): ProviderAddressHandle {
    const { addressHandles } = this.device;
    const address = ADDRESS.encode(encodePath(path, this.device.gids()));
    const pointer = created('ibv_create_ah', this.verbs.ibv_create_ah(this.pointer, address));
    const number = ++lastAddressHandle;
    const word = new Word64();
    word.setBigInt(pointer);
    addressHandles.set(number, word);
    const destroy = (): void => {
      this.device.postStaged();
      destroyed('ibv_destroy_ah', this.verbs.ibv_destroy_ah(pointer));
      addressHandles.delete(number);
    };
    return { number, destroy };
  }

  createSrq(size: number, maxSge: number, onEvent: EventListener): SystemSrq {
    return new SystemSrq(this, size, maxSge, onEvent);
  }

  createQp(request: QpRequest): SystemQp {
    return new SystemQp(this, request);
  }

  destroy(): void {
    destroyed('ibv_dealloc_pd', this.verbs.ibv_dealloc_pd(this.pointer));
  }
}
