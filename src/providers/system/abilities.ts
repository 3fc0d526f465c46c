/** What a device of libibverbs can do, in our terms. */
import { readdirSync, readFileSync } from 'node:fs';
import { PORT_NUMBER } from '../../model/attributes.js';
import { COUNTER_NAMES, type CounterValues } from '../../model/counters.js';
import { FEATURES, type Feature } from '../../model/features.js';
import { type DeviceLimits, LIMITS } from '../../model/limits.js';
import type { Context } from './context.js';
import type { Findings } from './probe.js';

/** The bits of `device_cap_flags_ex`. */
const enum Capability {
  SrqResize = 13,
  Windows = 17,
  MemoryManagement = 21,
  WindowsOfType2a = 23,
  WindowsOfType2b = 24,
  AtomicWrite = 40,
}

export function limitsOf(context: Context, { maxInline }: Findings): DeviceLimits {
  const device = context.queryDevice().orig_attr;
  return Object.freeze({
    maxPd: device.max_pd,
    maxRegion: device.max_mr,
    maxWindow: device.max_mw,
    maxCq: device.max_cq,
    maxQp: device.max_qp,
    maxSrq: device.max_srq,
    maxAddressHandle: device.max_ah,
    // No verb tells this, but each connection takes a queue pair.
    maxConnectionId: device.max_qp,
    maxMulticastGroup: device.max_mcast_grp,
    maxMulticastAttach: device.max_mcast_qp_attach,
    maxCqSize: device.max_cqe,
    maxQueueSize: device.max_qp_wr,
    maxSge: device.max_sge,
    maxInline,
    maxReadAtomic: Math.min(device.max_qp_rd_atom, device.max_qp_init_rd_atom, LIMITS.maxReadAtomic),
    maxMessageSize: Math.min(context.queryPort().max_msg_sz, LIMITS.maxMessageSize),
  });
}

/** The features that are neither reported nor probed are those that the specification demands. */
export function featuresOf(context: Context, findings: Findings): Feature[] {
  const { orig_attr: device, device_cap_flags_ex } = context.queryDevice();
  const flags = device_cap_flags_ex | BigInt(device.device_cap_flags);
  const has = (capability: Capability): boolean => ((flags >> BigInt(capability)) & 1n) === 1n;
  const hasType2 = has(Capability.WindowsOfType2a) || has(Capability.WindowsOfType2b);
  const reported: Partial<Record<Feature, boolean>> = {
    ...findings.features,
    read: device.max_qp_init_rd_atom > 0,
    atomic: device.atomic_cap !== 0,
    atomic_write: has(Capability.AtomicWrite),
    invalidate: hasType2 || has(Capability.MemoryManagement),
    window_type_1: has(Capability.Windows),
    window_type_2: hasType2,
    // libibverbs has no verb for them.
    indirect_keys: false,
    srq: device.max_srq > 0,
    srq_limit: device.max_srq > 0,
    srq_resize: has(Capability.SrqResize),
    multicast: device.max_mcast_grp > 0,
    counters: counterFiles(context).includes(COUNTER_NAMES[0]),
  };
  return FEATURES.filter((feature) => reported[feature] ?? true);
}

const counterFolder = (context: Context): string => `${context.sysfsPath}/ports/${PORT_NUMBER}/hw_counters`;

function counterFiles(context: Context): string[] {
  try {
    return readdirSync(counterFolder(context));
  } catch {
    return [];
  }
}

/** A counter that the driver does not keep is 0. */
export function countersOf(context: Context): CounterValues {
  const files = counterFiles(context);
  const read = (name: string): number => Number(readFileSync(`${counterFolder(context)}/${name}`, 'utf8'));
  return Object.fromEntries(
    COUNTER_NAMES.map((name) => [name, files.includes(name) ? read(name) : 0]),
  ) as CounterValues;
}
