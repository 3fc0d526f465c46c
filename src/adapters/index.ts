import type { Manifest } from '../host/manifest.js';
import { efa } from './efa/index.js';
import { mana } from './mana/index.js';
import { mlx5 } from './mlx5/index.js';
import { rxe } from './rxe/index.js';
import { virtio } from './virtio/index.js';

export const FAMILIES: readonly Manifest[] = [
  // The first is the default.
  rxe,
  mlx5,
  mana,
  efa,
  virtio,
];
