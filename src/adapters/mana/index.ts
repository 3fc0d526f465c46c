import type { Manifest } from '../../host/manifest.js';

export const mana: Manifest = {
  name: 'mana',
  loadUverbs: async () => (await import('./uverbs/family.js')).MANA,
};
