import { succeed } from './processes.js';

/** tshark guesses at what a payload holds, and these two guesses throw on a payload of a few arbitrary bytes. */
const NO_GUESSES = ['--disable-protocol', 'rpcordma', '--disable-heuristic', 'eth_over_ib'];

/** The chosen fields of each packet that passes a display filter, as tshark reads them. */
export async function dissect(file, filter, ...fields) {
  const columns = ['frame.number', ...fields].flatMap((field) => ['-e', field]);
  const { stdout } = await succeed(['tshark', ...NO_GUESSES, '-r', file, '-Y', filter, '-T', 'fields', ...columns]);
  return stdout
    .split('\n')
    .filter(Boolean)
    .map((row) => row.split('\t').slice(1));
}
