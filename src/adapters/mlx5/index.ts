import type { Manifest } from '../../host/manifest.js';

export const mlx5: Manifest = {
  name: 'mlx5',
  hasRawEthernet: true,
  loadUverbs: async () => (await import('./uverbs/family.js')).MLX5,
};
