import { connect, listen, open } from 'verbwire';
import { inProject } from '../support/tools.js';

export const ALL_RIGHTS = { access: ['local_write', 'remote_write', 'remote_read', 'remote_atomic'] };

/** A device that closes with the test. */
export async function openFor(t, options) {
  const device = await open(options);
  t.after(() => device.closeAll());
  return device;
}

/** Two queue pairs on two NICs, ready for each other. */
export async function qpPair(t, { type = 'rc', connect: settings, ...options } = {}) {
  const devices = [await openFor(t), await openFor(t)];
  const [a, b] = devices.map((device) => device.createPd().createQp({ type, cq: device.createCq(), ...options }));
  for (const [qp, peer] of [
    [a, b],
    [b, a],
  ]) {
    if (type === 'ud') qp.ready();
    else qp.connect(peer.endpoint, settings);
  }
  return [a, b];
}

/** Both ends of a connection between two NICs. */
export async function connectionPair(t, options = {}) {
  const listener = await listen({ device: await openFor(t), ...options });
  const client = await connect({ ...listener.address, device: await openFor(t), ...options });
  return { client, server: await listener.accept(), listener };
}

/** The command that runs a module's text, in which `verbwire`'s exports are known. */
export const script = (text, ...flags) => [
  process.execPath,
  ...flags,
  '--input-type=module',
  '--eval',
  `import { CompletionBatch, connect, listen, open, RemoteRange } from ${JSON.stringify(inProject('dist/index.js'))};\n${text}`,
];

export const example = (name, ...args) => [process.execPath, inProject(`build/examples/${name}.js`), ...args];

/** Private data without its padding. */
export const textOf = (bytes) => bytes.toString().replace(/\0+$/, '');
