import { freshAddress } from '../support/processes.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65 } from '../support/tools.js';

export const LIBEFA = needs(RDMA_CORE_65, '/usr/include/infiniband/efadv.h');
export const VERSIONS = { 44: {}, 65: ON_RDMA_CORE_65 };

const FLAGS = {
  'efa-verbs': [],
  'efa-newer': [`-I${RDMA_CORE_65}/include`, `-L${RDMA_CORE_65}/lib`, `-Wl,-rpath,${RDMA_CORE_65}/lib`],
};
const built = {};

/** The command for a scenario of one of those programs. */
export function scenario(program, ...words) {
  built[program] ??= compile(`test/programs/${program}.c`, '-g', ...FLAGS[program], '-lefa', '-libverbs');
  return [built[program], ...words];
}

export const efaSide = (more = {}) => ({ adapter: 'efa', address: freshAddress(), seconds: 60, ...more });

/** The programs send from the first NIC to the last. */
export const twoNics = (more = {}) => efaSide({ address: [freshAddress(), freshAddress()], ...more });
