/** The top byte of the acknowledgement header: a class in bits 6 and 5, and its detail below. */
export const enum Syndrome {
  /** An acknowledgement that grants no end-to-end credits. */
  Ack = 0x1f,
  /** Plus a timer code. */
  Rnr = 0x20,
  SequenceError = 0x60,
  InvalidRequest = 0x61,
  RemoteAccess = 0x62,
  RemoteOperation = 0x63,
  /** The rest are SRD's. */
  BadQueuePair = 0x64,
  UnknownPeer = 0x65,
  FeatureMismatch = 0x66,
}

export const isAck = (syndrome: number): boolean => syndrome < Syndrome.Rnr;
export const isRnr = (syndrome: number): boolean => (syndrome & 0xe0) === Syndrome.Rnr;

/** How long an RNR NAK asks the requester to wait. Codes from 2 rise by turns by a half and a third; 0 stands for 32. */
export function rnrMilliseconds(syndrome: number): number {
  const code = syndrome & 0x1f || 32;
  if (code === 1) return 0.01;
  return (2 ** (code >> 1) * (code & 1 ? 1.5 : 1)) / 100;
}
