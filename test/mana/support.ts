import { freshAddress } from '../support/processes.js';
import { compile, needs, RDMA_CORE_65, VERBS_HEADER, WITH_PROGRAMS_OF_65 } from '../support/tools.js';

export const LIBMANA = needs(RDMA_CORE_65, VERBS_HEADER, 'ib_send_bw');

export const manaSide = (more = {}) => ({
  address: freshAddress(),
  adapter: 'mana',
  env: WITH_PROGRAMS_OF_65,
  ...more,
});

let program = '';
export const queuesProgram = () => (program ||= compile('test/programs/mana-queues.c', '-rdynamic', '-libverbs'));
