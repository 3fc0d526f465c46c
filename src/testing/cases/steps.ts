/** The way to `rts` one step at a time, with just the attributes that ibv_modify_qp(3) requires. */
import type { QpSettings } from '../../verbs/queue-pair.js';
import type { Side } from '../side.js';

export const STEPS = ['init', 'rtr', 'rts'] as const;
export type Step = (typeof STEPS)[number];
export type Settings = Partial<QpSettings>;

export function required(step: Step, { qp, device }: Side, peer: Side): Settings {
  const [isConnected, isReliable] = [qp.type !== 'ud', qp.type === 'rc'];
  if (step === 'init') {
    const own: Settings = isConnected ? { access: ['remote_write', 'remote_read'] } : { qkey: 0x11111111 };
    return { port: device.port.number, pkeyIndex: 0, ...own };
  }
  if (step === 'rtr') {
    return {
      ...(isConnected && { path: { gid: peer.device.address }, mtu: 1024, remoteQpn: peer.qp.qpn, receivePsn: 0 }),
      ...(isReliable && { maxDestReadAtomic: 1, minRnrTimer: 12 }),
    };
  }
  return { sendPsn: 0, ...(isReliable && { timeout: 16, retryCount: 7, rnrRetry: 7, maxReadAtomic: 1 }) };
}

/** Resets the queue pair and takes it to `goal`. Each of `changes` applies at the step that requires it. */
export function stepTo(goal: Step | 'reset', side: Side, peer: Side, changes: Settings = {}): void {
  side.qp.modify({ state: 'reset' });
  for (const state of STEPS.slice(0, STEPS.indexOf(goal as Step) + 1)) {
    const settings = required(state, side, peer);
    const changed = Object.entries(changes).filter(([name]) => name in settings);
    side.qp.modify({ state, ...settings, ...Object.fromEntries(changed) });
  }
  if (goal === 'rts' && side.qp.type === 'ud') side.aimAt(peer);
}
