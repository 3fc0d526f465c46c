import { unsupported } from '../../../../host/uverbs/command.js';
import { checkPort } from '../../../../host/uverbs/device-commands.js';
import { invalid } from '../../../../model/errors.js';
import { hex } from '../../../../model/text.js';
import { FLOW_KINDS, type FlowRequest } from '../../../../nic/ethernet/flow.js';
import type { FlowSpec, Layer } from '../../../../nic/ethernet/match.js';
import type { ValuesOf } from '../../../../os/struct.js';
import { type FLOW, FLOW_SPEC } from './abi.js';

/** By `enum ibv_flow_spec_type`. */
const LAYERS: Record<number, Layer | undefined> = {
  32: 'ethernet',
  48: 'ipv4',
  49: 'ipv6',
  64: 'tcp',
  65: 'udp',
  80: 'vxlan',
};
const INNER = 0x100;
const TAG = 0x1000;
const DROP = 0x1001;

const DONT_TRAP = 2;

function* split(data: Buffer, count: number): Generator<[type: number, body: Buffer]> {
  let at = 0;
  for (let left = count; left > 0; left--) {
    const { type, size } = at + FLOW_SPEC.size <= data.length ? FLOW_SPEC.read(data, at) : { type: 0, size: 0 };
    if (size < FLOW_SPEC.size || size % 8 !== 0 || at + size > data.length) break;
    yield [type, data.subarray(at + FLOW_SPEC.size, at + size)];
    at += size;
  }
  if (at !== data.length) throw invalid("the sizes of the flow's specifications do not add up");
}

export function decodeFlow(attributes: ValuesOf<typeof FLOW>, data: Buffer): FlowRequest {
  const { type: kind, priority, flags, port, num_of_specs } = attributes;
  checkPort(port);
  if (kind >= FLOW_KINDS.length || flags & ~DONT_TRAP) throw unsupported('flows of that type, or for outgoing frames');
  const specs: FlowSpec[] = [];
  const actions = { tag: 0, drop: false };
  for (const [type, body] of split(data, num_of_specs)) {
    const layer = LAYERS[type & ~INNER];
    const half = body.length / 2;
    if (layer) specs.push({ layer, isInner: type >= INNER, value: body.subarray(0, half), mask: body.subarray(half) });
    else if (type === TAG && body.length > 0) actions.tag = body.readUInt32LE();
    else if (type === DROP) actions.drop = true;
    else throw unsupported(`flow specifications of type ${hex(type)}`);
  }
  return { kind: FLOW_KINDS[kind], priority, dontTrap: flags !== 0, specs, ...actions };
}
