import type { QpType } from '../model/attributes.js';
import type { RcConnectOptions, RcQp, UcConnectOptions } from '../verbs/connected.js';
import { UdQp } from '../verbs/datagram.js';
import type { Side } from './side.js';

/** What `connect`, or a UD queue pair's `ready`, takes. */
export interface SettingsOfType {
  rc: RcConnectOptions;
  uc: UcConnectOptions;
  ud: { readonly qkey?: number };
}

/** Two queue pairs of one type, each with its own domain and completion queues. */
export class Pair<Type extends QpType = QpType> {
  /** @internal */
  constructor(
    readonly a: Side<Type>,
    readonly b: Side<Type>,
  ) {}

  /** Makes both sides ready to send to each other. */
  connect(forA: SettingsOfType[Type] = {}, forB = forA): this {
    connectSide(this.b, this.a, forB);
    connectSide(this.a, this.b, forA);
    return this;
  }

  /** One more pair, not yet connected, on the same domains, completion queues and shared receive queues. */
  sibling(): Pair<Type> {
    return new Pair(this.a.sibling(), this.b.sibling());
  }
}

function connectSide(side: Side, peer: Side, settings: object): void {
  if (side.qp instanceof UdQp) {
    side.qp.ready(settings);
    side.aimAt(peer);
  } else {
    side.qp.connect((peer.qp as RcQp).endpoint, settings);
  }
}
