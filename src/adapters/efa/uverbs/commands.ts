/** Where EFA's driver differs from the core. */
import { ARM_CQ, CREATE_ADDRESS_HANDLE, HANDLE, REGISTER_REGION } from '../../../host/uverbs/abi.js';
import { CommandCode, type Handler, type Handlers, unsupported } from '../../../host/uverbs/command.js';
import { type Ioctl, type Method, ObjectId } from '../../../host/uverbs/ioctl.js';
import { MEMORY_COMMANDS, OPTIONAL_ACCESS } from '../../../host/uverbs/memory-commands.js';
import { Access } from '../../../model/codes.js';
import { invalid } from '../../../model/errors.js';
import { Gid } from '../../../model/gid.js';
import { describeAccess, hex } from '../../../model/text.js';
import { QueryRegionAttribute as Attribute, QUERY_REGION } from './abi.js';
import type { EfaContext } from './context.js';

const REGION_ACCESS = Access.LocalWrite | Access.RemoteWrite | Access.RemoteRead;

const refuse =
  (what: string): Handler =>
  () => {
    throw unsupported(what);
  };

export const EFA_COMMANDS: Handlers<EfaContext> = {
  [CommandCode.RegisterRegion](context, command) {
    const refused = command.read(REGISTER_REGION).access_flags & ~(REGION_ACCESS | OPTIONAL_ACCESS);
    if (refused) throw unsupported(`regions with ${describeAccess(refused) || hex(refused)} access`);
    MEMORY_COMMANDS[CommandCode.RegisterRegion](context, command);
  },

  [CommandCode.CreateAddressHandle](context, command) {
    const { pd_handle, attr } = command.read(CREATE_ADDRESS_HANDLE);
    if (new Gid(attr.grh.dgid).isMulticast) throw invalid('the device has no multicast');
    context.handlesOf(context.pds.get(pd_handle)).checkRoom();
    MEMORY_COMMANDS[CommandCode.CreateAddressHandle](context, command);
  },

  [CommandCode.DestroyAddressHandle](context, command) {
    const { pd, destination } = context.addressHandles.destroy(command.read(HANDLE).handle);
    context.handlesOf(pd).remove(destination);
  },

  [CommandCode.ArmCq]({ cqs }, command) {
    cqs.get(command.read(ARM_CQ).cq_handle).device.arm();
  },

  [CommandCode.ReregisterRegion]: refuse('way to register a region again'),
  [CommandCode.AllocateWindow]: refuse('memory windows'),
  [CommandCode.AttachMulticast]: refuse('multicast'),
};

const REGION_OUTPUTS = [
  Attribute.Validity,
  Attribute.ReceiveInterconnect,
  Attribute.ReadInterconnect,
  Attribute.WriteInterconnect,
];

/** A region in a host's own memory lies behind no interconnect that has an id. */
function queryRegion({ regions }: EfaContext, ioctl: Ioctl): void {
  regions.get(ioctl.number(Attribute.Handle));
  for (const attribute of REGION_OUTPUTS) ioctl.outputNumber(attribute, 0);
}

export const EFA_METHODS: readonly Method<EfaContext>[] = [
  {
    object: ObjectId.Region,
    method: QUERY_REGION,
    attributes: [Attribute.Handle, ...REGION_OUTPUTS],
    run: queryRegion,
  },
];
