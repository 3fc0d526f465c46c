import type { EventListener, EventType } from '../model/codes.js';

export interface RunSettings {
  /** Behave as the least forgiving hardware does. */
  readonly strict?: boolean;
  /** Gets one line for each error completion, refused call and dropped packet. */
  readonly explain?: (line: string) => void;
}

/**
 * One user's view of a NIC that may have several: a `verbwire run`, a virtual machine, or an embedded device. Every
 * object belongs to a run, which is how its settings and its device's events reach it and no other.
 */
export class Run {
  readonly strict: boolean;
  readonly isExplaining: boolean;
  portState: 'active' | 'down' = 'active';
  private readonly listeners = new Set<EventListener>();

  constructor(private readonly settings: RunSettings = {}) {
    this.strict = settings.strict ?? false;
    this.isExplaining = settings.explain !== undefined;
  }

  /** Hears the events of the port and of the whole device. Returns how to stop. */
  watch(listener: EventListener): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  raise(event: EventType): void {
    for (const listener of this.listeners) listener(event);
  }

  explain(line: string): void {
    this.settings.explain?.(line);
  }
}
