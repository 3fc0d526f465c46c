import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { NetworkLayer } from '../../dist/wire/capture/link-layer.js';
import { CaptureError } from '../../dist/wire/capture/packet.js';
import { CaptureReader } from '../../dist/wire/capture/reader.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const IPV4 = hex('4500 0014 0000 0000 40fd 0000 0a000001 0a000002');
const MACS = '020000000002 020000000001';
const FRAME = Buffer.concat([hex(`${MACS} 0800`), IPV4]);

function readAll(file, chunkSize = file.length) {
  const reader = new CaptureReader();
  const layer = new NetworkLayer();
  const packets = [];
  for (let at = 0; at < file.length; at += chunkSize) {
    reader.push(file.subarray(at, at + chunkSize));
    for (let packet = reader.next(); packet; packet = reader.next()) {
      const part = ({ offset, length }) => packet.bytes.toString('hex', offset, offset + length);
      packets.push({
        time: `${packet.seconds}.${String(packet.nanoseconds).padStart(9, '0')}`,
        interface: packet.interface.index,
        name: packet.interface.name,
        data: part(packet),
        originalLength: packet.originalLength,
        comment: packet.comment,
        direction: packet.direction,
        network: layer.locate(packet) && { type: layer.etherType, data: part(layer), direction: layer.direction },
      });
    }
  }
  return { ...reader.end(), packets };
}

/** Builds the records of both formats in one byte order. */
function writer(order) {
  const int = (size) => (value) => {
    const bytes = Buffer.alloc(size);
    bytes[`writeUInt${order}`](value, 0, size);
    return bytes;
  };
  const [u16, u32] = [int(2), int(4)];
  const pad = (bytes) => Buffer.concat([Buffer.from(bytes), Buffer.alloc(-Buffer.byteLength(bytes) & 3)]);
  const block = (type, ...parts) => {
    const size = u32(12 + Buffer.concat(parts).length);
    return Buffer.concat([u32(type), size, ...parts, size]);
  };
  return {
    u32,
    block,
    option: (code, value) => Buffer.concat([u16(code), u16(Buffer.byteLength(value)), pad(value)]),
    section: () => block(0x0a0d0d0a, u32(0x1a2b3c4d), u16(1), u16(0), Buffer.alloc(8, 0xff)),
    interface: (linkType, ...options) => block(1, u16(linkType), u16(0), u32(0), ...options),
    simple: (data) => block(3, u32(data.length), pad(data)),
    packet: (id, ticks, data, original, ...options) => {
      const time = [u32(Number(ticks >> 32n)), u32(Number(ticks & 0xffffffffn))];
      return block(6, u32(id), ...time, u32(data.length), u32(original), pad(data), ...options);
    },
    pcap: (magic, linkType, data) =>
      Buffer.concat([
        ...[u32(magic), u16(2), u16(4), u32(0), u32(0), u32(65_535), u32(linkType)],
        ...[u32(1_700_000_000), u32(999), u32(data.length), u32(data.length), data],
      ]),
  };
}

const [little, big] = [writer('LE'), writer('BE')];

const SECTIONS = Buffer.concat([
  little.section(),
  little.interface(1, little.option(2, 'eth0'), little.option(9, hex('09'))),
  little.interface(101),
  little.packet(0, 1_700_000_000_123_456_789n, FRAME, 34, little.option(1, 'één'), little.option(1, 'two')),
  little.block(0x0bad, Buffer.alloc(40)),
  little.packet(1, 1_700_000_001_000_002n, IPV4, 1500, little.option(2, little.u32(2))),
  big.section(),
  big.interface(1, big.option(9, hex('8a')), big.option(14, hex('00000000 00000064'))),
  big.packet(0, 1536n, FRAME, 34, big.option(2, big.u32(1))),
]);

test('pcapng: sections in both byte orders, interfaces, resolutions, comments, directions and cut packets', () => {
  const { packets, isTruncated } = readAll(SECTIONS);
  assert.equal(isTruncated, false);
  assert.deepEqual(
    packets.map((p) => [p.time, p.interface, p.name, p.data.length / 2, p.originalLength, p.comment, p.direction]),
    [
      ['1700000000.123456789', 0, 'eth0', 34, 34, 'één\ntwo', undefined],
      ['1700000001.000002000', 1, undefined, 20, 1500, undefined, 'out'],
      ['101.500000000', 2, undefined, 34, 34, undefined, 'in'],
    ],
  );
});

test('times and lengths agree with tshark, on our file and on those of editcap', needs('tshark', 'editcap'), () => {
  const folder = scratchFolder();
  const files = [join(folder, 'sections')];
  writeFileSync(files[0], SECTIONS);
  for (const format of ['nsecpcap', 'modpcap', 'pcapng']) {
    files.push(join(folder, format));
    execFileSync('editcap', ['-F', format, '-s', '70', inProject('test/captures/rc-send-v4.pcap'), files.at(-1)]);
  }
  const [ours, ...converted] = files.map((file) =>
    readAll(readFileSync(file)).packets.map((p) => `${p.time}\t${p.data.length / 2}\t${p.originalLength}`),
  );
  const fields = ['-Tfields', '-eframe.time_epoch', '-eframe.cap_len', '-eframe.len'];
  const tshark = (file) => execFileSync('tshark', ['-r', file, ...fields], { encoding: 'utf8', stdio: 'pipe' });
  assert.deepEqual(ours, tshark(files[0]).match(/^\d.*/gm));
  const expected = tshark(files[1]).trim().split('\n');
  for (const lines of converted) assert.deepEqual(lines, expected);
});

test('pcap: either byte order, in microseconds or nanoseconds', () => {
  for (const { pcap } of [little, big]) {
    assert.equal(readAll(pcap(0xa1b2c3d4, 1, FRAME)).packets[0].time, '1700000000.000999000');
    assert.equal(readAll(pcap(0xa1b23c4d, 1, FRAME)).packets[0].time, '1700000000.000000999');
  }
});

test('a declared frame check sequence is left out, and a simple block loses its padding', () => {
  const withFcs = Buffer.concat([FRAME, hex('deadbeef')]);
  for (const file of [
    [little.pcap(0xa1b2c3d4, 0x24000001, withFcs)],
    [big.section(), big.interface(1, big.option(13, hex('04'))), big.packet(0, 0n, withFcs, 38)],
    [big.section(), big.interface(1), big.simple(FRAME)],
  ]) {
    assert.equal(readAll(Buffer.concat(file)).packets[0].data, FRAME.toString('hex'));
  }
});

test('the IP packet is found behind every link header', () => {
  for (const [linkType, header, direction] of [
    [1, `${MACS} 88a8 0001 8100 0002 0800`],
    [113, '0004 0001 0006 0200000000010000 0800', 'out'],
    [276, '0800 0000 00000002 0001 00 06 0200000000010000', 'in'],
    [0, '02000000'],
    [108, '00000002'],
    [101, ''],
    [228, ''],
  ]) {
    const [{ network }] = readAll(little.pcap(0xa1b2c3d4, linkType, Buffer.concat([hex(header), IPV4]))).packets;
    assert.deepEqual(network, { type: 0x0800, data: IPV4.toString('hex'), direction });
  }
  assert.equal(readAll(little.pcap(0xa1b2c3d4, 105, FRAME)).packets[0].network, false);
});

test('the size of the chunks does not matter', () => {
  const long = Buffer.concat([...Array(400).fill(SECTIONS), big.packet(0, 0n, Buffer.alloc(200_000, 7), 200_000)]);
  const whole = readAll(long);
  for (const size of [1, 7, 4096, 65_536]) assert.deepEqual(readAll(long, size), whole);
});

test('a truncated file gives the packets before the cut', () => {
  const { packets } = readAll(SECTIONS);
  assert.deepEqual(readAll(SECTIONS.subarray(0, -1)), { packets: packets.slice(0, 2), isTruncated: true });
});

test('what is not a capture, or is damaged, is refused by name', () => {
  const huge = little.pcap(0xa1b2c3d4, 1, FRAME).fill(0xff, 32, 36);
  for (const [file, message] of [
    [Buffer.alloc(0), /it is empty/],
    [SECTIONS.subarray(0, 10), /too short/],
    [Buffer.from('hello, world'), /not a pcap or pcapng capture/],
    [gzipSync(SECTIONS), /gzip -d/],
    [huge, /damaged at byte 24, after 0 packets: a record claims 4294967311 bytes/],
    [Buffer.concat([SECTIONS, big.packet(1, 0n, FRAME, 34)]), /after 3 packets: a packet names interface 1/],
  ]) {
    assert.throws(() => readAll(file), message);
  }
});

test('a mutated capture is read or refused, and nothing else', () => {
  const edits = fc.array(fc.tuple(fc.nat(SECTIONS.length - 1), fc.nat(255)), { minLength: 1, maxLength: 4 });
  const property = fc.property(edits, (changes) => {
    const file = Buffer.from(SECTIONS);
    for (const [at, value] of changes) file[at] = value;
    try {
      return readAll(file, 50).packets.every(({ data, originalLength }) => data.length / 2 <= originalLength);
    } catch (error) {
      return error instanceof CaptureError;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
});
