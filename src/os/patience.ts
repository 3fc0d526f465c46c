const MOST_SKIPPED = 255;

/** Whether to spin for a reply. After each spin in vain, twice as many are skipped as after the one before. */
export class Patience {
  private skipped = 0;
  private toSkip = 0;

  /** Call this once for each chance to spin. */
  allowsSpin(): boolean {
    if (this.toSkip === 0) return true;
    this.toSkip--;
    return false;
  }

  noteOutcome(hasReplyCome: boolean): void {
    this.skipped = hasReplyCome ? 0 : Math.min(2 * this.skipped + 1, MOST_SKIPPED);
    this.toSkip = this.skipped;
  }
}
