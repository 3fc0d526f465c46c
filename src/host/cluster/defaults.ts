/** What makes MPI use the NICs with no flag. A variable that the user has set is kept. docs/cluster.md lists them. */
export const ENVIRONMENT_DEFAULTS: Readonly<Record<string, string>> = {
  // Open MPI takes UCX by itself only for one vendor's cards, and Debian's never does.
  OMPI_MCA_pml: 'ucx',
  OMPI_MCA_osc: 'ucx',
  OMPI_MCA_pml_ucx_tls: 'any',
  OMPI_MCA_pml_ucx_devices: 'any',
};
