import type { Manifest } from '../../host/manifest.js';

export const efa: Manifest = {
  name: 'efa',
  loadUverbs: async () => (await import('./uverbs/family.js')).EFA,
};
