// Ethernet frames, built from the RFCs with no help from the code under test.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from '../support/tools.js';

export const hex = (text) => Buffer.from(text.replace(/[ :]/g, ''), 'hex');
const concat = (...parts) => Buffer.concat(parts);
export const u16 = (value) => Buffer.of(value >> 8, value);
export const ip = (text) => (text.includes('.') ? Buffer.from(text.split('.').map(Number)) : hex(text));

export const OUR_MAC = '02:00:00:00:00:02';

function checksum(bytes) {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += (bytes[at] << 8) | (bytes[at + 1] ?? 0);
  return 0xffff - (sum % 0xffff || 0xffff);
}

/** A transport is a protocol number, and a function from the pseudo-header's addresses to its bytes. */
function transport(protocol, header, checksumAt, data, damage) {
  const build = (addresses) => {
    const bytes = concat(header, data);
    const good = checksum(concat(addresses, u16(protocol), u16(bytes.length), bytes)) || (protocol === 17 ? 0xffff : 0);
    bytes.writeUInt16BE({ wrong: good ^ 0x0101 || 1, absent: 0 }[damage] ?? good, checksumAt);
    return bytes;
  };
  return { protocol, build };
}

export const udp = (data, { from = 4000, to = 5000, sum } = {}) =>
  transport(17, concat(u16(from), u16(to), u16(8 + data.length), u16(0)), 6, data, sum);

export const tcp = (data, { from = 4000, to = 5000, flags = 0x10, sum } = {}) =>
  transport(
    6,
    concat(u16(from), u16(to), hex('00000001 00000001 50'), Buffer.of(flags), hex('ffff 0000 0000')),
    16,
    data,
    sum,
  );

export const opaque = (protocol, data) => ({ protocol, build: () => data });

export function ipv4(
  { protocol, build },
  { from = '10.0.0.1', to = '10.0.0.2', options = '', fragment = 0, sum } = {},
) {
  const addresses = concat(ip(from), ip(to));
  const [extra, body] = [hex(options), build(addresses)];
  const size = 20 + extra.length;
  const fields = [
    Buffer.of(0x40 + size / 4, 0),
    u16(size + body.length),
    u16(7),
    u16(fragment),
    Buffer.of(64, protocol),
  ];
  const header = concat(...fields, u16(0), addresses, extra);
  header.writeUInt16BE({ wrong: checksum(header) ^ 0x0101, absent: 0 }[sum] ?? checksum(header), 10);
  return concat(u16(0x0800), header, body);
}

export const v6 = (last) => `fd00${last.padStart(28, '0')}`;

/** `extension` is its protocol number, and its bytes after the first. `final` is where a routing header leads. */
export function ipv6({ protocol, build }, { from = v6('1'), to = v6('2'), final = to, extension } = {}) {
  const chain = extension ? [Buffer.of(protocol), hex(extension[1])] : [];
  const body = concat(...chain, build(concat(ip(from), ip(final))));
  const next = extension?.[0] ?? protocol;
  return concat(u16(0x86dd), hex('60000000'), u16(body.length), Buffer.of(next, 64), ip(from), ip(to), body);
}

/** `packet` starts with its type. Short frames are padded, as on a wire. */
export function ethernet(packet, { to = OUR_MAC, tags = '' } = {}) {
  const frame = concat(hex(to), hex('020000000001'), hex(tags), packet);
  return Buffer.concat([frame], Math.max(frame.length, 60));
}

export const vxlan = (id, frame) => udp(concat(hex('08000000 00'), u16(id), Buffer.of(0), frame), { to: 4789 });

const KINDS = [
  (data, from) => ipv4(udp(data), { from }),
  (data) => ipv4(udp(data, { sum: 'wrong' })),
  (data) => ipv4(udp(data, { sum: 'absent' })),
  (data) => ipv4(udp(data), { sum: 'wrong' }),
  (data) => ipv4(udp(data), { options: '94040000' }),
  (data) => ipv4(udp(data), { fragment: 0x2000 }),
  (data) => ipv4(opaque(6, data), { fragment: 0x0010 }),
  (data, from) => ipv4(tcp(data), { from, fragment: 0x4000 }),
  (data) => ipv4(tcp(data, { sum: 'wrong' })),
  () => ipv4(tcp(Buffer.alloc(0))),
  () => ipv4(tcp(Buffer.alloc(0), { flags: 0x02 })),
  (data) => ipv4(opaque(253, data)),
  (data) => ipv4(vxlan(7, ethernet(ipv6(tcp(data))))),
  (data) => ipv6(udp(data)),
  (data) => ipv6(udp(data, { sum: 'absent' })),
  (data) => ipv6(tcp(data)),
  (data) => ipv6(tcp(data, { sum: 'wrong' })),
  (data) => ipv6(udp(data), { extension: [0, '00 0104 00000000'] }),
  (data) => ipv6(udp(data), { extension: [43, `04 0401 01000000 ${v6('3')} ${v6('2')}`], final: v6('3') }),
  (data) => ipv6(udp(data), { extension: [44, '00 0001 00000001'] }),
  () => hex('0806 0001 0800 06 04 0001 020000000001 0a000001 000000000000 0a000002'),
];

/** Bursts of one kind, from single packets to several sessions' worth, always the same. */
export function mixedTraffic() {
  let state = 1;
  const below = (limit) => {
    state = (state * 48_271) % 0x7fffffff;
    return state % limit;
  };
  return Array.from({ length: 5 * KINDS.length }, (_, burst) => {
    const tags = ['', '', '', '8100 0005', '88a8 0001 8100 0002'][below(5)];
    return Array.from({ length: [1, 2, 8, 9, 17, 64, 65, 150][below(8)] }, () => {
      const data = Buffer.from(Array.from({ length: 1 + below(below(8) === 0 ? 1300 : 40) }, () => below(256)));
      return ethernet(KINDS[burst % KINDS.length](data, `10.1.${below(256)}.${below(256)}`), { tags });
    });
  }).flat();
}

/** Returns the path. */
export function writeCapture(frames, linkType = 1) {
  const words = (...values) => Buffer.from(Uint32Array.from(values).buffer);
  const records = frames.flatMap((frame) => [words(0, 0, frame.length, frame.length), frame]);
  const path = join(scratchFolder(), 'traffic.pcap');
  writeFileSync(path, Buffer.concat([words(0xa1b2c3d4, 0x40002, 0, 0, 65_535, linkType), ...records]));
  return path;
}
