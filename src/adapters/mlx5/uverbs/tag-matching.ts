import { CREATE_TYPED_SRQ, CREATED_SRQ } from '../../../host/uverbs/abi.js';
import { type Command, CommandCode, type Handlers } from '../../../host/uverbs/command.js';
import type { Context } from '../../../host/uverbs/context.js';
import type { Family } from '../../../host/uverbs/family.js';
import { createSrq } from '../../../host/uverbs/srq-commands.js';
import { checkRange } from '../../../model/errors.js';
import { Struct, u32 } from '../../../os/struct.js';
import { MAX_QUEUE_SIZE } from '../device.js';
import { MAX_RENDEZVOUS_BYTES, MAX_TAGS } from '../tags/layout.js';

/** Of `enum ibv_srq_type` and `enum ibv_tm_cap_flags`. */
const [TAG_MATCHING_TYPE, RENDEZVOUS_ON_RC] = [2, 1];

const CAPABILITIES = new Struct('ib_uverbs_tm_caps', {
  max_rndv_hdr_size: u32,
  max_num_tags: u32,
  flags: u32,
  max_ops: u32,
  max_sge: u32,
  reserved: u32,
}).encode({
  max_rndv_hdr_size: MAX_RENDEZVOUS_BYTES,
  max_num_tags: MAX_TAGS,
  flags: RENDEZVOUS_ON_RC,
  max_ops: MAX_QUEUE_SIZE,
  max_sge: 1,
});

/** Adds one more type of shared receive queue. */
export const withTagMatching = (family: Family): Family => ({
  ...family,
  extendedDevice: { ...family.extendedDevice, tm_caps: CAPABILITIES },
  commands: {
    ...family.commands,
    [CommandCode.CreateTypedSrq](context: Context, command: Command) {
      const request = command.read(CREATE_TYPED_SRQ, CREATED_SRQ);
      if (request.srq_type !== TAG_MATCHING_TYPE)
        return (family.commands as Handlers)[CommandCode.CreateTypedSrq](context, command);
      const count = checkRange('max_num_tags', request.max_num_tags, 1, MAX_TAGS);
      createSrq(context, command, request, { tags: { count, cq: context.cqs.get(request.cq_handle).device } });
    },
  },
});
