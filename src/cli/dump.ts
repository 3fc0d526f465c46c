import { survey } from '../host/launcher/survey.js';
import type { Gid } from '../model/gid.js';
import type { EntryDump, RingDump, TagsDump } from '../model/ring-dump.js';
import { hex } from '../model/text.js';
import type { Dump, FlowDump, QpDump, QueueDump } from '../nic/observation/dump.js';
import { jsonOfNics, table, warn } from './output.js';

const ROW_BYTES = 16;

const indent = (lines: readonly string[]): string[] => lines.map((line) => `  ${line}`);

const ownedBy = (pid: number | null): string => (pid === null ? '' : `, process ${pid}`);

function renderEntry({ index, fields, hex: digits }: EntryDump): string[] {
  const values = Object.entries(fields).map(([name, value]) => [
    name,
    typeof value === 'number' && value > 9 ? `${value} (${hex(value)})` : String(value),
  ]);
  const rows = (digits.match(new RegExp(`.{1,${2 * ROW_BYTES}}`, 'g')) ?? []).map(
    (row, number) => `${(number * ROW_BYTES).toString(16).padStart(3, '0')}: ${row.replace(/.{8}(?=.)/g, '$& ')}`,
  );
  return [`next, in slot ${index}:`, ...indent([...table(values, 2).split('\n'), ...rows])];
}

const renderTags = ({ waiting, unexpected, seen }: TagsDump): string[] => [
  `${unexpected} unexpected messages, of which the program has seen ${seen}`,
  ...waiting.map(
    ({ tag, mask, length, active }) => `tag ${tag} mask ${mask}: ${length} bytes${active ? '' : ', not active yet'}`,
  ),
];

function renderRing(title: string, ring: RingDump | null): string[] {
  if (!ring) return [];
  const { family, entries, entryBytes, producer, consumer, next, tags } = ring;
  return [
    `${title}: ${family}, ${entries} entries of ${entryBytes} bytes, producer ${producer}, consumer ${consumer}`,
    ...indent(next ? renderEntry(next) : []),
    ...indent(tags ? renderTags(tags) : []),
  ];
}

function renderQp(qp: QpDump): string[] {
  const { qpn, type, state, pid, sendCq, receiveCq, srq } = qp;
  const title = qp.table ? `RSS over ${qp.table.map(hex).join(' ')}` : state;
  return [
    `queue pair ${hex(qpn)}: ${type}, ${title}${ownedBy(pid)}`,
    ...indent([
      ...renderRing(`sends, to CQ ${sendCq}`, qp.sends),
      ...renderRing(`receives, to CQ ${receiveCq}`, qp.receives),
      ...(srq === null ? [] : [`receives, to CQ ${receiveCq}: from SRQ ${srq}`]),
    ]),
  ];
}

const renderQueue = (kind: string, { number, pid, ring }: QueueDump): string[] =>
  renderRing(`${kind} ${number}${ownedBy(pid)}`, ring);

function renderFlow({ qpn, kind, priority, traps, drops, tag, specs }: FlowDump): string[] {
  const traits = [kind, `priority ${priority}`, drops && 'drops', !traps && 'does not trap', tag > 0 && `tag ${tag}`];
  return [
    `flow to ${hex(qpn)}: ${traits.filter(Boolean).join(', ')}`,
    ...indent(specs.map(({ layer, inner, value, mask }) => `${inner ? 'inner ' : ''}${layer} ${value} mask ${mask}`)),
  ];
}

function render({ address, queuePairs, sharedReceiveQueues, completionQueues, flows }: Dump): string {
  const blocks = [
    ...queuePairs.map(renderQp),
    ...sharedReceiveQueues.map((srq) => renderQueue('SRQ', srq)),
    ...completionQueues.map((cq) => renderQueue('CQ', cq)),
    ...flows.map(renderFlow),
  ].filter((lines) => lines.length > 0);
  const heading = `NIC ${address}${blocks.length === 0 ? ' has no queues' : ''}`;
  return [heading, ...blocks.map((lines) => lines.join('\n'))].join('\n\n');
}

export async function dump({ addresses, json }: { addresses: readonly Gid[]; json?: boolean }): Promise<void> {
  const dumps = await survey<Dump>(addresses, 'dump', warn);
  console.log(json ? jsonOfNics(dumps, addresses) : dumps.map(render).join('\n\n'));
}
