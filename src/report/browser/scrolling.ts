/** Keeps things out from under the toolbar, the two ends and the details, which stay in view as the page scrolls. */
import { element } from './elements.js';

const boxOf = (id: string): DOMRect => element(id).getBoundingClientRect();

/** The toolbar wraps in a narrow window, and the style has to know how far it reaches. */
export function measureToolbar(): void {
  document.documentElement.style.setProperty('--tools', `${boxOf('tools').height}px`);
}

export function revealRow(row: Element): void {
  const free = (): [number, number] => [
    Math.max(0, boxOf('tools').bottom, boxOf('heads').bottom),
    Math.min(innerHeight, boxOf('details').top),
  ];
  const { top, bottom, height } = row.getBoundingClientRect();
  if (top >= free()[0] && bottom <= free()[1]) return;
  const above = boxOf('tools').height + boxOf('heads').height;
  scrollBy(0, top - above - Math.max(0, innerHeight - above - boxOf('details').height - height) / 2);
}

export function revealFindings(): void {
  const { top, bottom } = boxOf('summary');
  if (top >= Math.max(0, boxOf('tools').bottom) && bottom <= innerHeight) return;
  // With the list of connections, if both fit.
  const from = bottom - boxOf('main').top + boxOf('tools').height <= innerHeight ? boxOf('main').top : top;
  scrollBy(0, from - boxOf('tools').height);
}
