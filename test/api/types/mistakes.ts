/** Only compiled. Each mistake stands under a right call, from which it differs in that one thing. */
import { type Connection, connect, type Device, listen, type Remote, RemoteRange } from 'verbwire';

export async function verbs(device: Device, remote: Remote): Promise<void> {
  const [pd, cq] = [device.createPd(), device.createCq()];
  const rc = pd.createQp({ type: 'rc', cq });
  const uc = pd.createQp({ type: 'uc', cq });
  const ud = pd.createQp({ type: 'ud', cq });
  // @ts-expect-error: no such type
  pd.createQp({ type: 'RC', cq });
  // @ts-expect-error: no completion queue
  pd.createQp({ type: 'rc' });
  // @ts-expect-error: a domain for a completion queue
  pd.createQp({ type: 'rc', cq: pd });

  const local = pd.alloc(64, { access: ['remote_read'] });
  // @ts-expect-error: no such right
  pd.alloc(64, { access: ['read'] });

  await rc.read(local, remote);
  // @ts-expect-error: a read on UD
  await ud.read(local, remote);
  // @ts-expect-error: a read on UC
  await uc.read(local, remote);
  // @ts-expect-error: into bytes that are not registered
  await rc.read(local.bytes, remote);
  // @ts-expect-error: the arguments swapped
  await rc.read(remote, local);
  // @ts-expect-error: an address that may have lost bits
  await rc.read(local, { address: 4096, rkey: 1 });
  // @ts-expect-error: a read carries no immediate data
  await rc.read(local, remote, { immediate: 1 });

  rc.postSend({ opcode: 'read', local, remote });
  // @ts-expect-error: a read on UD
  ud.postSend({ opcode: 'read', local, remote });
  // @ts-expect-error: a read on UC
  uc.postSend([{ opcode: 'read', local, remote }]);
  // @ts-expect-error: from nowhere
  rc.postSend({ opcode: 'read', local });

  await uc.write(local, remote);
  // @ts-expect-error: a write on UD
  await ud.write(local, remote);

  await rc.fetchAndAdd(remote, 1n);
  // @ts-expect-error: an atomic on UC
  await uc.fetchAndAdd(remote, 1n);
  // @ts-expect-error: an operand that is no bigint
  await rc.fetchAndAdd(remote, 1);

  const to = { ah: pd.createAddressHandle({ gid: device.address }), qpn: 17 };
  ud.postSend({ opcode: 'send', local, to });
  // @ts-expect-error: a datagram to nobody
  ud.postSend({ opcode: 'send', local });
  // @ts-expect-error: a destination on RC
  rc.postSend({ opcode: 'send', local, to });

  await rc.send(local, { invalidate: 1 });
  // @ts-expect-error: invalidation on UC
  await uc.send(local, { invalidate: 1 });

  rc.connect(rc.endpoint, { retryCount: 1, mtu: 1024 });
  // @ts-expect-error: UD has no peer
  ud.connect(rc.endpoint);
  // @ts-expect-error: UC never retries
  uc.connect(rc.endpoint, { retryCount: 1 });
  // @ts-expect-error: no such MTU
  rc.connect(rc.endpoint, { mtu: 1500 });

  const { status } = await cq.next();
  if (status === 'rem_access_err') return;
  // @ts-expect-error: no such status
  if (status === 'remote_access') return;
  // @ts-expect-error: polling needs a batch
  cq.poll([]);
  // @ts-expect-error: internals are not part of the types
  cq.provider;
}

export async function connections(): Promise<[bigint, number, number]> {
  const listener = await listen({ onRequest: (request) => request.reject('busy') });
  const peer: Connection = await connect(listener.address);
  // @ts-expect-error: no port
  await connect({ host: 'localhost' });
  // @ts-expect-error: a name for a device
  await connect({ port: 1, device: 'mlx5_0' });

  await peer.send(Buffer.from('hello'));
  // @ts-expect-error: text for bytes
  await peer.send('hello');

  const range = RemoteRange.from(peer.privateData);
  await peer.write(peer.privateData, range);
  // @ts-expect-error: a descriptor that is still bytes
  await peer.write(peer.privateData, peer.privateData);
  return [range.address, range.rkey, range.length];
}
