import { MANA } from '../../adapters/mana/uverbs/family.js';
import { MLX5 } from '../../adapters/mlx5/uverbs/family.js';
import { RXE } from '../../adapters/rxe/uverbs/family.js';
import type { AdapterName } from '../control.js';
import type { Family } from './family.js';

const FAMILIES: Record<AdapterName, Family> = {
  rxe: RXE,
  mlx5: MLX5,
  mana: MANA,
};

export const familyOf = (adapter: AdapterName): Family => FAMILIES[adapter];

export const familyAt = (node: string): Family | undefined =>
  Object.values(FAMILIES).find((family) => family.node === node);
