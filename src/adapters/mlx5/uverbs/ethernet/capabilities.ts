/** What the mlx5 device says of its raw Ethernet. */

import { unsupported } from '../../../../host/uverbs/command.js';
import { bitsAt } from '../../../../host/uverbs/device-commands.js';
import { LIMITS } from '../../../../model/limits.js';
import { HashField, MAX_TABLE_ENTRIES, TOEPLITZ } from '../../../../nic/ethernet/rss.js';
import { MAX_TABLES } from '../../../../nic/ethernet/switch.js';
import type { ValuesOf } from '../../../../os/struct.js';
import { HASH_FORMAT, LONGEST_SESSION } from '../../compression.js';
import { CqeAt } from '../../layout.js';
import type { MLX5_CREATE_CQ } from '../abi.js';

/** Of `enum ibv_qp_type`. */
export const RAW_PACKET = 8;

export const ETHERNET_CAPABILITIES = bitsAt({ rawIpChecksum: 26, managedFlowSteering: 29 });

export const ETHERNET_DEVICE = {
  rss_caps: {
    supported_qpts: 1 << RAW_PACKET,
    max_rwq_indirection_tables: MAX_TABLES,
    max_rwq_indirection_table_size: MAX_TABLE_ENTRIES,
  },
  max_wq_type_rq: LIMITS.maxQp,
  raw_packet_caps: Number(bitsAt({ ipChecksum: 2 })),
};

export const MLX5_ETHERNET = {
  rss_caps: { rx_hash_function: TOEPLITZ, rx_hash_fields_mask: HashField.All + HashField.Inner },
  cqe_comp_caps: { max_num: LONGEST_SESSION, supported_format: HASH_FORMAT },
};

export function wantsCompression(request: ValuesOf<typeof MLX5_CREATE_CQ>): boolean {
  if (!request.cqe_comp_en) return false;
  if (request.cqe_size === CqeAt.End && request.cqe_comp_res_format === HASH_FORMAT) return true;
  throw unsupported('compression but that of 64-byte completions, with their hashes');
}
