import type { Manifest } from '../../host/manifest.js';

export const rxe: Manifest = {
  name: 'rxe',
  loadUverbs: async () => (await import('./uverbs/family.js')).RXE,
};
