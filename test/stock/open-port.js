import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { connect, open } from '../../dist/index.js';

const ip = (words) => execSync(`ip ${words}`);
const device = await open({ address: '10.7.0.1', thread: process.argv[2] });
const expect = async (type) => assert.equal((await device.nextEvent()).type, type);

await assert.rejects(connect({ device, host: '10.8.0.1', port: 7471 }), { code: 'ENETUNREACH' });
assert.throws(() => device.createPd().createAddressHandle({ gid: '10.8.0.1' }), { code: 'ENETUNREACH' });
ip('link set near down mtu 9000');
assert.deepEqual(device.port, { number: 1, state: 'down', mtu: 4096 });
await expect('port_err');
ip('link set near up');
await expect('port_active');
ip('address del 10.7.0.1/24 dev near');
assert.equal(device.gids[1], undefined);
await expect('gid_change');
ip('link del near');
await expect('port_err');
await expect('device_fatal');
device.closeAll();
