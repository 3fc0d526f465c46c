/** Reads a capture once, from start to end, in a fixed amount of memory. */
import { nameLinkType } from '../wire/capture/link-layer.js';
import { type CapturedPacket, CaptureError } from '../wire/capture/packet.js';
import { CaptureReader } from '../wire/capture/reader.js';
import { HeaderBytes } from '../wire/headers.js';
import { CapturedFrame, Shape } from './captured-frame.js';
import type { End } from './connection.js';
import { ConnectionTable } from './connection-table.js';
import { type Content, Datagram } from './datagram.js';
import { describeConnection } from './findings.js';
import { FIELD_BYTES, Handshakes, ID_BYTES } from './handshakes.js';
import { InterfaceCopies } from './interface-copies.js';
import { Pairing } from './pairing.js';
import { plainText, Row } from './row.js';
import { segmentSize } from './segments.js';
import { Statistics } from './statistics.js';
import { Mark, type ReportData } from './view/data.js';
import { grouped, plural } from './view/format.js';

const PAGE_CONNECTIONS = 500;
const PAGE_ROWS = 16_000;
const PAGE_INTERFACES = 8;

type Counted = Exclude<Content, 'roce'> | 'partial' | 'copy' | 'split' | 'bundle';

const NOTICES: Record<Counted, (count: number, link: string) => string> = {
  other: (count) => `Left out: ${plural(count, 'packet')} of other traffic than RoCE.`,
  pause: (count) => `Left out: ${plural(count, 'pause frame')}, with which a port holds its neighbour back.`,
  cut: (count) => `Left out: ${plural(count, 'packet')} cut too short to read. Capture 200 bytes of each, or more.`,
  partial: (count) =>
    `Read in part: ${plural(count, 'packet')} cut within the headers. Capture 200 bytes of each, or more.`,
  unknownLink: (count, link) => `Left out: ${plural(count, 'packet')} of ${link}, which cannot be read.`,
  copy: (count) => `Left out: ${plural(count, 'repeated sighting')} of a packet at another interface.`,
  bundle: (count) => `Counted as one packet each: ${plural(count, 'segmented send')} that the capture cut short.`,
  split: (count) => `Split into packets, which share a number: ${plural(count, 'segmented send')}.`,
};

class Analysis {
  private readonly datagram = new Datagram();
  private readonly frame = new CapturedFrame();
  private readonly copies = new InterfaceCopies();
  private readonly table = new ConnectionTable();
  private readonly pairing = new Pairing(this.table);
  private readonly handshakes = new Handshakes(this.table);
  private readonly stats = new Statistics();
  private readonly counts = { other: 0, pause: 0, cut: 0, partial: 0, unknownLink: 0, copy: 0, split: 0, bundle: 0 };
  private readonly interfaces = new Set<string>();
  private unknownLinkType = 0;
  private hasKnownLink = false;
  private origin: { seconds: number; nanoseconds: number } | undefined = undefined;

  get hasBegun(): boolean {
    return this.origin !== undefined;
  }

  take(record: CapturedPacket): void {
    const { datagram, frame, counts, interfaces } = this;
    const { seconds, nanoseconds } = record;
    this.origin ??= { seconds, nanoseconds };
    if (record.interface.name && interfaces.size < PAGE_INTERFACES) interfaces.add(record.interface.name);
    const content = datagram.find(record);
    if (content === 'unknownLink') this.unknownLinkType = record.interface.linkType;
    else this.hasKnownLink = true;
    if (content !== 'roce') {
      counts[content]++;
      return;
    }
    frame.time = (seconds - this.origin.seconds) * 1e6 + (nanoseconds - this.origin.nanoseconds) / 1e3;
    const size = segmentSize(record.view, datagram);
    if (size < datagram.length) counts.split++;
    for (let at = 0; at + HeaderBytes.Bth <= datagram.captured; at += size) {
      const isLastSeen = at + size + HeaderBytes.Bth > datagram.captured;
      frame.read(record, datagram, at, isLastSeen ? datagram.length - at : size);
      if (frame.shape === Shape.Bundle) counts.bundle++;
      const madBytes = frame.mad?.captured ?? FIELD_BYTES;
      if (madBytes < ID_BYTES) {
        counts.cut++;
      } else if (this.copies.isCopy(frame, record, datagram)) {
        counts.copy++;
      } else {
        if (frame.shape === Shape.Cut || madBytes < FIELD_BYTES) counts.partial++;
        this.place(frame);
      }
    }
  }

  /** The notices that put the whole page in doubt. */
  get warnings(): string[] {
    return (['cut', 'partial', 'unknownLink'] as const).flatMap((key) => this.noticeOf(key));
  }

  finish(name: string, flaw: string | undefined): ReportData {
    const { table, stats, counts } = this;
    if (this.hasBegun && !this.hasKnownLink) {
      throw new CaptureError(`it has ${nameLinkType(this.unknownLinkType)}, and only Ethernet and IP can be read`);
    }
    const [connectionCount, wasCrowded] = [table.size + table.forgotten, table.forgotten > 0];
    const connections = table.finish(PAGE_CONNECTIONS, PAGE_ROWS).map(describeConnection);
    const drawn = connections.flatMap(({ rows }) => rows).reduce((sum, row) => sum + row.packets, 0);
    const notices = [
      flaw,
      stats.packets + counts.cut === 0 && 'The capture holds no RoCE packet.',
      connections.length < connectionCount &&
        `Left out: ${plural(connectionCount - connections.length, 'connection')}. Listed are the worst, then the busiest.`,
      wasCrowded &&
        'There were too many connections to follow at once. One that was dropped and came back counts twice, ' +
          'and a gap or retransmission at that point is missed.',
      drawn < stats.packets &&
        `Left out of the diagrams: ${grouped(stats.packets - drawn)} of ${plural(stats.packets, 'packet')}. ` +
          'Each keeps its start, its end and its earliest trouble. The counts and the charts cover them all.',
      ...(Object.keys(counts) as Counted[]).flatMap((key) => this.noticeOf(key)),
    ].filter((notice) => typeof notice === 'string');
    return {
      ...stats.toData(),
      name: plainText(name),
      started: new Date(1000 * (this.origin?.seconds ?? Number.NaN)).toJSON()?.replace(/T(.*)\..*/, ' $1 UTC') ?? '',
      interfaces: Array.from(this.interfaces, plainText),
      connectionCount,
      notices,
      connections,
    };
  }

  private noticeOf(key: Counted): string[] {
    return this.counts[key] > 0 ? [NOTICES[key](this.counts[key], nameLinkType(this.unknownLinkType))] : [];
  }

  private place(frame: CapturedFrame): void {
    const { end, row } = this.handshakes.read(frame) ?? this.readTransport(frame);
    const bytes = frame.isDuplicate ? 0 : row.bytes;
    end.connection.stats.add(row, bytes);
    this.stats.add(row, bytes);
    this.table.append(end.connection, row);
  }

  private readTransport(frame: CapturedFrame): { end: End; row: Row } {
    const end = this.pairing.senderOf(frame);
    const row = new Row(end.side, frame);
    const lost = end.connection.follow(row, frame);
    if (lost) for (const stats of [this.stats, end.connection.stats]) stats.mark(lost.time, Mark.Lost);
    return { end, row };
  }
}

/** Damage after the first packet ends the reading and is one of the `warnings`. Earlier, it is a `CaptureError`. */
export async function analyse(
  name: string,
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): Promise<{ report: ReportData; warnings: string[] }> {
  const [reader, analysis] = [new CaptureReader(), new Analysis()];
  let flaw: string | undefined;
  try {
    for await (const chunk of chunks) {
      reader.push(chunk);
      for (let record = reader.next(); record; record = reader.next()) analysis.take(record);
    }
    const { packets, isTruncated } = reader.end();
    if (isTruncated) flaw = `The capture is truncated: it ends within a record, after ${plural(packets, 'packet')}.`;
  } catch (error) {
    if (!(error instanceof CaptureError) || !analysis.hasBegun) throw error;
    flaw = `The rest of the capture cannot be read: ${error.message}.`;
  }
  return { report: analysis.finish(name, flaw), warnings: [...(flaw ? [flaw] : []), ...analysis.warnings] };
}
