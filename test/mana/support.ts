import { freshAddress } from '../support/processes.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

export const LIBMANA = needs(RDMA_CORE_65, VERBS_HEADER, 'ib_send_bw');

export const ON_65 = { ...ON_RDMA_CORE_65, PATH: `${RDMA_CORE_65}/bin:${process.env.PATH}` };

export const manaSide = (more = {}) => ({ address: freshAddress(), adapter: 'mana', env: ON_65, ...more });

let program = '';
export const queuesProgram = () => (program ||= compile('test/programs/mana-queues.c', '-rdynamic', '-libverbs'));
