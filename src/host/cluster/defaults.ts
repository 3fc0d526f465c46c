/** What makes MPI use the NICs with no flag. A variable that the user has set is kept. docs/cluster.md lists them. */
export const ENVIRONMENT_DEFAULTS: Readonly<Record<string, string>> = {
  // Open MPI takes UCX by itself only for one vendor's cards, and Debian's never does.
  OMPI_MCA_pml: 'ucx',
  OMPI_MCA_osc: 'sm,ucx',
  OMPI_MCA_pml_ucx_tls: 'any',
  OMPI_MCA_pml_ucx_devices: 'any',
  // Hosts share the cores. Each would bind its first rank to the first core, and spin there.
  OMPI_MCA_hwloc_base_binding_policy: 'none',
  PRTE_MCA_hwloc_default_binding_policy: 'none',
  OMPI_MCA_mpi_yield_when_idle: '1',
  // A job in a container is often root's.
  OMPI_ALLOW_RUN_AS_ROOT: '1',
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: '1',
  // UCX would send a part of each large message by TCP.
  UCX_TLS: '^tcp',
  // UCX arms the queues of an idle transport and does not poll again. Only a ConnectX then tells of what came in between.
  UCX_ADAPTIVE_PROGRESS: 'n',
};
