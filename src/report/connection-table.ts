import { Connection, type End } from './connection.js';
import type { Row } from './row.js';
import { Health } from './view/data.js';

const MAX_CONNECTIONS = 16_384;
const MAX_KEYS = 8;
const MAX_ROWS = 100_000;
const [MOST_ROWS_EACH, LEAST_ROWS_EACH] = [6000, 3];

/** The connections by their keys, within a fixed amount of memory. Healthy ones are evicted first. */
export class ConnectionTable {
  /** How many connections were evicted. */
  forgotten = 0;
  private readonly connections = new Set<Connection>();
  private readonly ends = new Map<number, End>();
  private rows = 0;
  /** Rows for each connection, by its health. */
  private readonly quotas = [MOST_ROWS_EACH, MOST_ROWS_EACH, MOST_ROWS_EACH];

  get size(): number {
    return this.connections.size;
  }

  find(key: number): End | undefined {
    return this.ends.get(key);
  }

  /** Returns the source's end. */
  open(source: string, destination: string): End {
    if (this.size === MAX_CONNECTIONS) this.makeRoom();
    const connection = new Connection(source, destination);
    this.connections.add(connection);
    return connection.ends[0];
  }

  bind(key: number, end: End): void {
    if (this.ends.get(key) === end || end.keys.length === MAX_KEYS) return;
    this.ends.set(key, end);
    end.keys = end.keys.length === 0 ? [key] : [...end.keys, key];
  }

  /** Later packets with its keys begin a new connection. */
  unbind({ ends }: Connection): void {
    for (const end of ends) {
      for (const key of end.keys) if (this.ends.get(key) === end) this.ends.delete(key);
    }
  }

  /** Makes one connection of two, in which `twin` is the same queue pair as `end`. */
  merge(end: End, twin: End): void {
    end.connection.absorb(twin, end.side);
    this.remove(twin.connection);
    for (const key of twin.keys) this.bind(key, end);
    for (const key of twin.peer.keys) this.bind(key, end.peer);
  }

  append(connection: Connection, row: Row): void {
    if (!connection.append(row)) return;
    this.rows++;
    const quota = this.quotas[connection.health];
    if (connection.rows.length > 2 * quota) this.rows -= connection.shorten(quota);
    if (this.rows > MAX_ROWS) this.shortenTo(0.7 * MAX_ROWS);
  }

  /** The connections for the page, the worst first. */
  finish(connections: number, rows: number): Connection[] {
    const kept = this.keepBest([...this.connections], connections, ({ stats }) => stats.packets);
    this.shortenTo(rows);
    return kept.sort((a, b) => b.health - a.health || a.stats.start - b.stats.start);
  }

  /** Evicts connections, but not the newest, which may yet show errors. */
  private makeRoom(): void {
    const older = [...this.connections].slice(0, -MAX_CONNECTIONS / 8);
    this.keepBest(older, MAX_CONNECTIONS / 2, ({ lastNumber }) => lastNumber);
  }

  private keepBest(among: Connection[], count: number, meritOf: (connection: Connection) => number): Connection[] {
    const ranked = among
      .map((each) => ({ each, health: each.health, merit: meritOf(each) }))
      .sort((a, b) => b.health - a.health || b.merit - a.merit)
      .map(({ each }) => each);
    for (const connection of ranked.splice(count)) {
      this.remove(connection);
      this.rows -= connection.rows.length;
      this.forgotten++;
    }
    return ranked;
  }

  private remove(connection: Connection): void {
    this.unbind(connection);
    this.connections.delete(connection);
  }

  /** Lowers the row quota of the `Health` that holds most rows. Rows of less healthy connections weigh less. */
  private shortenTo(rows: number): void {
    const { quotas } = this;
    for (;;) {
      const held = [0, 0, 0];
      for (const connection of this.connections) {
        const { health } = connection;
        this.rows -= connection.shorten(quotas[health]);
        if (quotas[health] > LEAST_ROWS_EACH) held[health] += connection.rows.length * 2 ** (Health.Broken - health);
      }
      if (this.rows <= rows) return;
      const fullest = held.indexOf(Math.max(...held));
      quotas[fullest] = Math.max(LEAST_ROWS_EACH, Math.floor(0.7 * quotas[fullest]));
    }
  }
}
