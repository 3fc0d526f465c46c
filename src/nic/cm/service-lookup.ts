import { constants } from 'node:os';
import { DEFAULT_PKEY, type Path } from '../../model/attributes.js';
import { invalid } from '../../model/errors.js';
import { type CmMessage, IP_HEADER_BYTES, privateDataBytes, SidrStatus } from '../../wire/cm.js';
import { checkPrivateData, Exchange } from './exchange.js';
import type { CmId } from './id.js';
import { millisecondsOf, RESPONSE_TIMEOUT } from './timing.js';
import { CM_QKEY, CmEventType, type ConnectionParameters, NO_PARAMETERS } from './types.js';

/** SIDR: one question and one answer, by which a datagram client learns its server's queue pair. */
export class ServiceLookup extends Exchange {
  private state: 'asking' | 'asked' | 'answered' | 'done' = 'done';
  private service = { portSpace: 0, port: 0 };
  private path: Path | undefined = undefined;

  connect(id: CmId, parameters: ConnectionParameters): void {
    this.state = 'asking';
    this.path = id.path;
    this.tryMs = millisecondsOf(RESPONSE_TIMEOUT);
    this.sendUntilAnswered('sidrReq', { ...id.requestFields(parameters.privateData), pkey: DEFAULT_PKEY });
  }

  /** Starts the passive side, and returns what its listener is to see. */
  takeRequest({ transaction, portSpace, port, privateData }: CmMessage<'sidrReq'>): ConnectionParameters {
    this.transaction = transaction;
    this.service = { portSpace, port };
    this.state = 'asked';
    return { ...NO_PARAMETERS, privateData: privateData.subarray(IP_HEADER_BYTES) };
  }

  accept({ qpn, privateData }: ConnectionParameters = NO_PARAMETERS): void {
    this.answer({ status: SidrStatus.Success, qpn, qkey: CM_QKEY, privateData });
  }

  reject(privateData: Uint8Array): void {
    this.answer({ status: SidrStatus.Rejected, privateData });
  }

  rejectIfOpen(): void {
    if (this.state === 'asked') this.reject(NO_PARAMETERS.privateData);
  }

  onMessage(message: CmMessage): void {
    if (message.kind === 'sidrReq' && this.state === 'answered') this.sendAgain();
    if (message.kind !== 'sidrRep' || this.state !== 'asking') return;
    const { status, qpn, qkey, privateData } = message;
    const parameters = { ...NO_PARAMETERS, privateData };
    this.finish();
    if (status !== SidrStatus.Success) this.emit({ type: CmEventType.Unreachable, status, parameters });
    else this.emit({ type: CmEventType.Established, parameters: { ...parameters, qpn, qkey }, path: this.path });
  }

  protected onTimeout(): void {
    this.finish();
    this.emit({ type: CmEventType.Unreachable, status: -constants.errno.ETIMEDOUT });
  }

  protected onIdDestroyed(): void {
    if (this.state === 'asking') this.finish();
    else this.rejectIfOpen();
  }

  private answer(fields: { status: SidrStatus; qpn?: number; qkey?: number; privateData: Uint8Array }): void {
    if (this.state !== 'asked') throw invalid('there is no request to answer');
    checkPrivateData(fields.privateData, privateDataBytes('sidrRep'));
    this.state = 'answered';
    this.send('sidrRep', { ...this.service, ...fields });
    this.end();
  }

  private finish(): void {
    this.state = 'done';
    this.end();
  }
}
