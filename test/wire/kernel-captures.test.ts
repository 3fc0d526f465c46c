/** The captures are of Linux 6.1's Soft-RoCE talking to itself. */
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import { Frames } from '../../dist/links/frames.js';
import { newCounters } from '../../dist/model/counters.js';
import { Gid } from '../../dist/model/gid.js';
import { NetworkLayer } from '../../dist/wire/capture/link-layer.js';
import { CaptureReader } from '../../dist/wire/capture/reader.js';
import { decodeCm, encodeCm, GSI_QPN } from '../../dist/wire/cm.js';
import { decodeFrame, encodeFrame, frameLength } from '../../dist/wire/codec.js';
import { Packet } from '../../dist/wire/packet.js';
import { inProject } from '../support/tools.js';

function* datagramsIn(name) {
  const [reader, network] = [new CaptureReader(), new NetworkLayer()];
  reader.push(readFileSync(inProject(`test/captures/${name}`)));
  for (let packet = reader.next(); packet; packet = reader.next()) {
    assert.ok(network.locate(packet));
    const ip = Buffer.from(packet.bytes.subarray(network.offset, network.offset + network.length));
    const isIpv4 = ip[0] >> 4 === 4;
    const udp = ip.subarray(isIpv4 ? 20 : 40);
    yield {
      name: `${name} #${packet.number}`,
      source: isIpv4 ? Gid.ofIpv4(ip.subarray(12, 16)) : new Gid(ip.subarray(8, 24)),
      destination: isIpv4 ? Gid.ofIpv4(ip.subarray(16, 20)) : new Gid(ip.subarray(24, 40)),
      ipId: isIpv4 ? ip.readUInt16BE(4) : 0,
      sourcePort: udp.readUInt16BE(0),
      bytes: Buffer.from(udp.subarray(8, udp.readUInt16BE(4))),
    };
  }
}

const DATAGRAMS = readdirSync(inProject('test/captures')).flatMap((name) => [...datagramsIn(name)]);

function framed({ source, destination, sourcePort, bytes }, ipId) {
  const frames = new Frames(8192, 1);
  frames.arena.bytes.set(bytes);
  Object.assign(frames.append(bytes.length, source, destination), { sourcePort, ipId });
  return frames;
}

function isAccepted(datagram) {
  const frames = framed(datagram, 0);
  frames.verify(newCounters());
  return frames.items[0].length > 0;
}

function decode({ bytes }) {
  const packet = new Packet();
  const at = decodeFrame(new DataView(bytes.buffer, bytes.byteOffset), 0, bytes.length, packet);
  assert.ok(at > 0);
  return { packet, payload: bytes.subarray(at, at + packet.payloadLength) };
}

test('every packet verifies without its IPv4 Identification, and none does with a bit turned', () => {
  assert.equal(DATAGRAMS.length, 190);
  for (const datagram of DATAGRAMS) {
    assert.ok(isAccepted(datagram), datagram.name);
    const bytes = Buffer.from(datagram.bytes);
    bytes[11] ^= 1;
    assert.ok(!isAccepted({ ...datagram, bytes }), datagram.name);
  }
});

test('every packet is emitted again, byte for byte', () => {
  for (const datagram of DATAGRAMS) {
    const { packet, payload } = decode(datagram);
    const frames = framed({ ...datagram, bytes: Buffer.alloc(frameLength(packet), 0xaa) }, datagram.ipId);
    frames.arena.bytes.set(payload, encodeFrame(frames.arena.view, 0, packet));
    frames.seal();
    assert.deepEqual(
      Buffer.from(frames.arena.bytes.subarray(0, frames.items[0].length)),
      datagram.bytes,
      datagram.name,
    );
  }
});

test('every message of the connection manager is emitted again from its fields', () => {
  const kinds = new Set();
  for (const datagram of DATAGRAMS) {
    const { packet, payload } = decode(datagram);
    if (packet.qpn !== GSI_QPN) continue;
    const message = decodeCm(payload);
    kinds.add(message.kind);
    assert.deepEqual(encodeCm(message.kind, message.transaction, message), payload, datagram.name);
  }
  assert.deepEqual([...kinds].sort(), ['drep', 'dreq', 'rej', 'rep', 'req', 'rtu']);
});
