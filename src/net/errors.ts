import type { CompletionError } from '../verbs/completion.js';

export type ConnectionErrorCode =
  'ECONNABORTED' | 'ECONNREFUSED' | 'ECONNRESET' | 'ENETUNREACH' | 'ENOTFOUND' | 'EPROTO' | 'ETIMEDOUT';

/** A connection could not be made, or has ended. */
export class ConnectionError extends Error {
  override readonly name = 'ConnectionError';
  readonly code: ConnectionErrorCode;
  /** Only if the peer's program rejected the request: what it said, padded with zeros to 148 bytes. */
  readonly privateData?: Buffer;

  /** @internal */
  constructor(code: ConnectionErrorCode, message: string, options: ErrorOptions & { privateData?: Buffer } = {}) {
    super(message, options);
    this.code = code;
    if (options.privateData) this.privateData = options.privateData;
  }
}

const REJECTED_BY_PROGRAM = 28;

/** By the reason's number in a REJ message. */
const REJECTIONS: Record<number, string> = {
  3: 'it is out of resources',
  4: 'it gave up waiting',
  8: 'nothing listens on that port',
  9: 'its listener is not for RC',
  10: 'it takes this for a stale connection',
  26: "its MTU is smaller than this side's",
};

export function refusal(peer: string, reason: number, privateData: Uint8Array): ConnectionError {
  if (reason === REJECTED_BY_PROGRAM) {
    const said = { privateData: Buffer.from(privateData) };
    return new ConnectionError('ECONNREFUSED', `the program at ${peer} rejected the connection`, said);
  }
  const why = REJECTIONS[reason] ?? `reason ${reason} of the connection manager`;
  return new ConnectionError('ECONNREFUSED', `${peer} refused the connection: ${why}`);
}

export const timedOut = (peer: string, cause?: CompletionError): ConnectionError =>
  new ConnectionError(
    'ETIMEDOUT',
    `${peer} does not answer; is it running, and UDP port 4791 open?`,
    cause && { cause },
  );

export function failure(peer: string, cause: CompletionError): ConnectionError {
  if (cause.code === 'retry_exc_err') return timedOut(peer, cause);
  return new ConnectionError('ECONNABORTED', `the connection to ${peer} failed: ${cause.message}`, { cause });
}
