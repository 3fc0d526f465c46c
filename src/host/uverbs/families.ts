import { VerbsError } from '../../model/errors.js';
import type { AdapterName } from '../control.js';
import type { Family } from './family.js';
import { MANA } from './mana/family.js';
import { RXE } from './rxe/family.js';

const FAMILIES: Partial<Record<AdapterName, Family>> = {
  rxe: RXE,
  mana: MANA,
};

export function familyOf(adapter: AdapterName): Family {
  const family = FAMILIES[adapter];
  if (!family) throw new VerbsError('ENODEV', `there is no ${adapter} device`);
  return family;
}

export const familyAt = (node: string): Family | undefined =>
  Object.values(FAMILIES).find((family) => family.node === node);
