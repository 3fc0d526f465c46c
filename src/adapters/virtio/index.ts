import type { Manifest } from '../../host/manifest.js';

export const virtio: Manifest = {
  name: 'virtio',
  loadAttach: async () => (await import('./vhost-user/back-end.js')).attach,
};
