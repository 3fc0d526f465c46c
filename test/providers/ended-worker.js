// A worker offers its memory to the main thread, and ends without closing anything.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { open } from 'verbwire';

const device = await open({ provider: 'system' });
const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });

if (isMainThread) {
  const worker = new Worker(new URL(import.meta.url), { workerData: qp.endpoint });
  const [{ endpoint, remote }] = await once(worker, 'message');
  qp.connect(endpoint, { timeout: 14, retryCount: 1 });
  await qp.write(Buffer.of(1), remote);
  worker.postMessage('end');
  await once(worker, 'exit');
  await assert.rejects(qp.write(Buffer.of(1), remote), { code: 'retry_exc_err' });
} else {
  const { address, rkey } = qp.pd.alloc(8, { access: ['local_write', 'remote_write'] }).remote;
  qp.connect(workerData);
  parentPort.postMessage({ endpoint: qp.endpoint, remote: { address, rkey } });
  await once(parentPort, 'message');
}
