/** A BTH opcode is a service in its top three bits and one of these in the rest. */
export const enum PacketKind {
  SendFirst = 0x00,
  SendMiddle = 0x01,
  SendLast = 0x02,
  SendLastWithImmediate = 0x03,
  SendOnly = 0x04,
  SendOnlyWithImmediate = 0x05,
  WriteFirst = 0x06,
  WriteMiddle = 0x07,
  WriteLast = 0x08,
  WriteLastWithImmediate = 0x09,
  WriteOnly = 0x0a,
  WriteOnlyWithImmediate = 0x0b,
  ReadRequest = 0x0c,
  ReadResponseFirst = 0x0d,
  ReadResponseMiddle = 0x0e,
  ReadResponseLast = 0x0f,
  ReadResponseOnly = 0x10,
  Acknowledge = 0x11,
  AtomicAcknowledge = 0x12,
  CompareAndSwap = 0x13,
  FetchAndAdd = 0x14,
  SendLastWithInvalidate = 0x16,
  SendOnlyWithInvalidate = 0x17,
  Flush = 0x1c,
  AtomicWrite = 0x1d,
}

export const enum Service {
  Rc = 0x00,
  Uc = 0x20,
  Ud = 0x60,
  Xrc = 0xa0,
  /** These two are from the range that the specification leaves to manufacturers. */
  Dc = 0xc0,
  Srd = 0xe0,
  Mask = 0xe0,
  /** Of raw Ethernet, which no RoCE packet is for. */
  None = -1,
}

export const SERVICE_NAMES: ReadonlyMap<Service, string> = new Map([
  [Service.Rc, 'RC'],
  [Service.Uc, 'UC'],
  [Service.Ud, 'UD'],
  [Service.Xrc, 'XRC'],
  [Service.Dc, 'DC'],
  [Service.Srd, 'SRD'],
]);

/** Which headers follow the BTH, and what the packet means. */
export const enum Trait {
  Deth = 1 << 0,
  Feth = 1 << 1,
  Reth = 1 << 2,
  AtomicEth = 1 << 3,
  Aeth = 1 << 4,
  AtomicAckEth = 1 << 5,
  Immediate = 1 << 6,
  Invalidate = 1 << 7,
  Payload = 1 << 8,
  First = 1 << 9,
  Last = 1 << 10,
  Send = 1 << 11,
  Write = 1 << 12,
  Response = 1 << 13,
  XrcEth = 1 << 14,
  DcEth = 1 << 15,
  SrdEth = 1 << 16,
  Only = First | Last,
}

const SEND = Trait.Send | Trait.Payload;
const WRITE = Trait.Write | Trait.Payload;
const READ_RESPONSE = Trait.Response | Trait.Payload;

/** Indexed by opcode; 0 for one that we do not speak. */
export const TRAITS = new Int32Array(256);

for (const [kind, traits] of [
  [PacketKind.SendFirst, SEND | Trait.First],
  [PacketKind.SendMiddle, SEND],
  [PacketKind.SendLast, SEND | Trait.Last],
  [PacketKind.SendLastWithImmediate, SEND | Trait.Last | Trait.Immediate],
  [PacketKind.SendOnly, SEND | Trait.Only],
  [PacketKind.SendOnlyWithImmediate, SEND | Trait.Only | Trait.Immediate],
  [PacketKind.WriteFirst, WRITE | Trait.First | Trait.Reth],
  [PacketKind.WriteMiddle, WRITE],
  [PacketKind.WriteLast, WRITE | Trait.Last],
  [PacketKind.WriteLastWithImmediate, WRITE | Trait.Last | Trait.Immediate],
  [PacketKind.WriteOnly, WRITE | Trait.Only | Trait.Reth],
  [PacketKind.WriteOnlyWithImmediate, WRITE | Trait.Only | Trait.Reth | Trait.Immediate],
  [PacketKind.ReadRequest, Trait.Only | Trait.Reth],
  [PacketKind.ReadResponseFirst, READ_RESPONSE | Trait.First | Trait.Aeth],
  [PacketKind.ReadResponseMiddle, READ_RESPONSE],
  [PacketKind.ReadResponseLast, READ_RESPONSE | Trait.Last | Trait.Aeth],
  [PacketKind.ReadResponseOnly, READ_RESPONSE | Trait.Only | Trait.Aeth],
  [PacketKind.Acknowledge, Trait.Response | Trait.Only | Trait.Aeth],
  [PacketKind.AtomicAcknowledge, Trait.Response | Trait.Only | Trait.Aeth | Trait.AtomicAckEth],
  [PacketKind.CompareAndSwap, Trait.Only | Trait.AtomicEth],
  [PacketKind.FetchAndAdd, Trait.Only | Trait.AtomicEth],
  [PacketKind.SendLastWithInvalidate, SEND | Trait.Last | Trait.Invalidate],
  [PacketKind.SendOnlyWithInvalidate, SEND | Trait.Only | Trait.Invalidate],
  [PacketKind.Flush, Trait.Only | Trait.Feth | Trait.Reth],
  [PacketKind.AtomicWrite, Trait.Only | Trait.Reth | Trait.Payload],
]) {
  TRAITS[Service.Rc | kind] = traits;
  TRAITS[Service.Xrc | kind] = traits & Trait.Response ? traits : traits | Trait.XrcEth;
  TRAITS[Service.Dc | kind] = traits & Trait.Response ? traits : traits | Trait.DcEth;
  if (kind <= PacketKind.WriteOnlyWithImmediate) TRAITS[Service.Uc | kind] = traits;
  if (kind === PacketKind.SendOnly || kind === PacketKind.SendOnlyWithImmediate) {
    TRAITS[Service.Ud | kind] = traits | Trait.Deth;
    TRAITS[Service.Srd | kind] = traits | Trait.SrdEth;
  }
  // SRD's packets arrive in any order, so each of a write says where it goes.
  if (kind >= PacketKind.WriteFirst && kind <= PacketKind.Acknowledge) {
    const own = traits & Trait.Write ? traits | Trait.Reth : traits & Trait.Payload ? traits & ~Trait.Aeth : traits;
    TRAITS[Service.Srd | kind] = own | Trait.SrdEth;
  }
}

/** The kinds of the packets of one message, by their place in it. */
export interface MessageKinds {
  readonly first: PacketKind;
  readonly middle: PacketKind;
  readonly last: PacketKind;
  readonly only: PacketKind;
}

const send = (last: PacketKind, only: PacketKind): MessageKinds => ({
  first: PacketKind.SendFirst,
  middle: PacketKind.SendMiddle,
  last,
  only,
});

const write = (last: PacketKind, only: PacketKind): MessageKinds => ({
  first: PacketKind.WriteFirst,
  middle: PacketKind.WriteMiddle,
  last,
  only,
});

/** By the kind of any packet of a message that can have several. */
export const MESSAGE_KINDS: MessageKinds[] = [];

for (const kinds of [
  send(PacketKind.SendLast, PacketKind.SendOnly),
  send(PacketKind.SendLastWithImmediate, PacketKind.SendOnlyWithImmediate),
  send(PacketKind.SendLastWithInvalidate, PacketKind.SendOnlyWithInvalidate),
  write(PacketKind.WriteLast, PacketKind.WriteOnly),
  write(PacketKind.WriteLastWithImmediate, PacketKind.WriteOnlyWithImmediate),
  {
    first: PacketKind.ReadResponseFirst,
    middle: PacketKind.ReadResponseMiddle,
    last: PacketKind.ReadResponseLast,
    only: PacketKind.ReadResponseOnly,
  },
])
  for (const kind of Object.values(kinds)) MESSAGE_KINDS[kind] ??= kinds;

export function kindAt(kinds: MessageKinds, isFirst: boolean, isLast: boolean): PacketKind {
  if (isFirst) return isLast ? kinds.only : kinds.first;
  return isLast ? kinds.last : kinds.middle;
}
