import type { Manifest } from '../../host/manifest.js';

export const efa: Manifest = {
  name: 'efa',
  // MPI reaches EFA through libfabric, which Debian's Open MPI is told to leave out and MPICH takes after UCX.
  clusterEnvironment: {
    OMPI_MCA_pml: 'cm',
    OMPI_MCA_mtl: 'ofi',
    OMPI_MCA_osc: '^ucx',
    MPIR_CVAR_CH4_NETMOD: 'ofi',
  },
  loadUverbs: async () => (await import('./uverbs/family.js')).EFA,
};
