import { DESTROYING, isAmong, type Verb } from '../../nic/faults/verbs.js';
import { REPORT_COMMAND } from '../shim-protocol.js';
import { CommandCode } from './command.js';

/**
 * The verbs of the commands whose handlers do not ask the fault rules themselves, in the classic and the extended form.
 */
export const VERB_OF_COMMAND: Partial<Record<number, Verb>> = {
  [CommandCode.QueryDevice]: 'query_device',
  [CommandCode.QueryPort]: 'query_port',
  [CommandCode.DeallocatePd]: 'dealloc_pd',
  [CommandCode.DestroyAddressHandle]: 'destroy_ah',
  [CommandCode.ReregisterRegion]: 'rereg_mr',
  [CommandCode.DeregisterRegion]: 'dereg_mr',
  [CommandCode.DeallocateWindow]: 'dealloc_mw',
  [CommandCode.CreateChannel]: 'create_comp_channel',
  [CommandCode.ResizeCq]: 'resize_cq',
  [CommandCode.DestroyCq]: 'destroy_cq',
  [CommandCode.ModifySrq]: 'modify_srq',
  [CommandCode.QuerySrq]: 'query_srq',
  [CommandCode.DestroySrq]: 'destroy_srq',
  [CommandCode.OpenXrcDomain]: 'open_xrcd',
  [CommandCode.CloseXrcDomain]: 'close_xrcd',
  [CommandCode.OpenQp]: 'open_qp',
  [CommandCode.CreateFlow]: 'create_flow',
  [CommandCode.DestroyFlow]: 'destroy_flow',
  [CommandCode.ModifyWq]: 'modify_wq',
  [CommandCode.DestroyWq]: 'destroy_wq',
  [CommandCode.CreateTable]: 'create_rwq_ind_table',
  [CommandCode.DestroyTable]: 'destroy_rwq_ind_table',
};

const WINDING_DOWN = [
  CommandCode.DestroyQp,
  CommandCode.DetachMulticast,
  CommandCode.PostSend,
  CommandCode.ArmCq,
  REPORT_COMMAND,
];

/** Linux takes only commands that destroy. Doorbells pass too, so that what is posted is flushed, as on a card. */
export const outlivesDevice = (code: number): boolean =>
  WINDING_DOWN.includes(code) || isAmong(DESTROYING, VERB_OF_COMMAND[code]);
