import { asUser } from '../support/places.js';
import { start } from '../support/processes.js';
import { NAMESPACES, needs } from '../support/tools.js';

export const needsCluster = (...more) => needs(NAMESPACES, 'ip', 'nsenter', 'setpriv', ...more);

/** `verbwire cluster` with these words, as a user who is not root. */
export function startCluster(words, { place = asUser(), ...options } = {}) {
  return start(place.wrap([...place.verbwire, 'cluster', ...words]), options);
}

/** Runs a shell script on host1, which must succeed. Within it, `verbwire` is a command. */
export function script(flags, text, options = {}) {
  const { verbwire } = options.place ?? asUser();
  const prelude = `verbwire() { "${verbwire.join('" "')}" "$@"; }`;
  return startCluster([...flags.split(' '), '--', 'sh', '-ec', `${prelude}\n${text}`], options).succeeded();
}

export const linesOf = ({ stdout }) => stdout.trimEnd().split('\n');

/** A shell command that prints a line with the counters of a host's NICs. */
export const printCounters = (host) => `ssh ${host} ${asUser().verbwire.join(' ')} stat --json`;

/** For each such line, the counters of each NIC. */
export const countersIn = (ended) =>
  linesOf(ended)
    .filter((line) => line.startsWith('{'))
    .map((line) => JSON.parse(line).nics.map(({ counters }) => counters));

/** A shell command that waits until its host listens on a TCP port. */
export const untilListening = (port) => `until ss -ltn | grep -q :${port}; do sleep 0.05; done`;
