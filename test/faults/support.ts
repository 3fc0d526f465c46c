import { open } from 'verbwire';

export const ALL_RIGHTS = ['local_write', 'remote_write', 'remote_read', 'remote_atomic'];

/** Two embedded NICs with a queue pair each, not yet connected. They close when the test ends. */
export async function twoSides(t, { type = 'rc', forA = {}, forB = {}, capacity = {} } = {}) {
  const sideWith = async (options) => {
    const lines = [];
    const device = await open({ explain: (line) => lines.push(line), ...options });
    t.after(() => device.closeAll());
    const pd = device.createPd();
    const qp = pd.createQp({ type, cq: device.createCq(), ...capacity });
    return { device, pd, qp, lines, memory: pd.alloc(16_384, { access: ALL_RIGHTS }) };
  };
  const [a, b] = [await sideWith(forA), await sideWith(forB)];
  const connect = (ofA = {}, ofB = {}) => {
    a.qp.connect(b.qp.endpoint, ofA);
    b.qp.connect(a.qp.endpoint, ofB);
  };
  return { a, b, connect };
}
