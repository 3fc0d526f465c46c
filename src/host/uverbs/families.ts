import type { AdapterName } from '../control.js';
import type { Family } from './family.js';
import { MANA } from './mana/family.js';
import { MLX5 } from './mlx5/family.js';
import { RXE } from './rxe/family.js';

const FAMILIES: Record<AdapterName, Family> = {
  rxe: RXE,
  mlx5: MLX5,
  mana: MANA,
};

export const familyOf = (adapter: AdapterName): Family => FAMILIES[adapter];

export const familyAt = (node: string): Family | undefined =>
  Object.values(FAMILIES).find((family) => family.node === node);
