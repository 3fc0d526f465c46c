import { constants } from 'node:os';
import { DEFAULT_PKEY } from '../../model/attributes.js';
import { invalid } from '../../model/errors.js';
import { type CmMessage, IP_HEADER_BYTES, privateDataBytes, SidrStatus } from '../../wire/cm.js';
import { checkPrivateData, Exchange } from './exchange.js';
import type { CmId } from './id.js';
import { CM_QKEY, CmEventType, type ConnectionParameters, NO_PARAMETERS } from './types.js';

/** SIDR: one question and one answer, by which a datagram client learns its server's queue pair. */
export class ServiceLookup extends Exchange {
  private state: 'asking' | 'asked' | 'answered' | 'done' = 'done';
  private service = { portSpace: 0, port: 0 };

  connect(id: CmId, parameters: ConnectionParameters): void {
    this.state = 'asking';
    this.sendUntilAnswered('sidrReq', { ...id.requestFields(parameters.privateData), pkey: DEFAULT_PKEY });
  }

  /** Starts the passive side, and returns what its listener is to see. */
  takeRequest({ transaction, portSpace, port, privateData }: CmMessage<'sidrReq'>): ConnectionParameters {
    this.transaction = transaction;
    this.service = { portSpace, port };
    this.state = 'asked';
    return { ...NO_PARAMETERS, privateData: privateData.subarray(IP_HEADER_BYTES) };
  }

  accept({ qpn, qkey, privateData }: ConnectionParameters = NO_PARAMETERS): void {
    this.answer({ status: SidrStatus.Success, qpn, qkey: qkey || CM_QKEY, privateData });
  }

  reject(privateData: Uint8Array): void {
    this.answer({ status: SidrStatus.Rejected, privateData });
  }

  onMessage(message: CmMessage): void {
    if (message.kind === 'sidrReq' && this.state === 'answered') this.sendAgain();
    if (message.kind !== 'sidrRep' || this.state !== 'asking') return;
    const { status, qpn, qkey, privateData } = message;
    const type = status === SidrStatus.Success ? CmEventType.Established : CmEventType.Unreachable;
    this.finish();
    this.emit({ type, status, parameters: { ...NO_PARAMETERS, qpn, qkey, privateData } });
  }

  protected onTimeout(): void {
    this.finish();
    this.emit({ type: CmEventType.Unreachable, status: -constants.errno.ETIMEDOUT });
  }

  protected onIdDestroyed(): void {
    if (this.state === 'asked') this.reject(NO_PARAMETERS.privateData);
    else if (this.state === 'asking') this.finish();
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
