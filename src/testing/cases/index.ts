import { atomics } from './atomics.js';
import type { Case } from './case.js';
import { completions, notification } from './completions.js';
import { datagrams, multicast } from './datagrams.js';
import { device } from './device.js';
import { errors } from './errors.js';
import { events } from './events.js';
import { keys } from './keys.js';
import { limits } from './limits.js';
import { rc, uc, ud } from './operations.js';
import { ordering } from './ordering.js';
import { sharedReceives } from './shared-receives.js';
import { states } from './states.js';
import { windows } from './windows.js';

export const CASES: readonly Case[] = [
  device,
  rc,
  uc,
  ud,
  datagrams,
  multicast,
  atomics,
  ordering,
  completions,
  notification,
  errors,
  keys,
  windows,
  sharedReceives,
  states,
  limits,
  events,
].flat();
