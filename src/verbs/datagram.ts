import { Gid } from '../model/gid.js';
import { checkOptions } from './arguments.js';
import { QueuePair } from './queue-pair.js';
import {
  checkedOptions,
  type DatagramRequest,
  type Destination,
  type Source,
  WRITE_OPTIONS,
  type WriteOptions,
} from './requests.js';

/** The Q_Key of `ibv_ud_pingpong` and of perftest. */
const DEFAULT_QKEY = 0x11111111;

/** Unreliable datagram: single packets, to and from anyone who knows the Q_Key. */
export class UdQp extends QueuePair<DatagramRequest> {
  readonly type = 'ud';

  /**
   * Makes the queue pair ready to send and receive, by the calls of `ibv_modify_qp` that lead to `rts`. The default
   * `qkey` is 0x11111111, as in `ibv_ud_pingpong`.
   */
  ready(options: { readonly qkey?: number } = {}): void {
    checkOptions('ready', options, ['qkey']);
    const { qkey = DEFAULT_QKEY } = options;
    this.initialize(this.type);
    this.modify({ state: 'rtr', qkey });
    this.modify({ state: 'rts', sendPsn: this.firstPsn });
  }

  /**
   * Resolves when the datagram has left. It arrives behind a routing header of `GRH_BYTES`, which the receive needs
   * room for.
   */
  async send(local: Source | undefined, to: Destination, options?: WriteOptions): Promise<void> {
    await this.perform({ opcode: 'send', local, to, ...checkedOptions('send', options, WRITE_OPTIONS) });
  }

  /** Also receives what is sent to a multicast address, with `MULTICAST_QPN`: `ibv_attach_mcast`. */
  attach(group: string): void {
    this.checkOpen();
    this.pd.device.checkHas('multicast');
    this.provider.attach(Gid.parse(group, 'the group'));
  }

  /** Undoes `attach`: `ibv_detach_mcast`. */
  detach(group: string): void {
    this.checkOpen();
    this.pd.device.checkHas('multicast');
    this.provider.detach(Gid.parse(group, 'the group'));
  }
}
