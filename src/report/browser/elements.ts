import type { Markup } from '../view/markup.js';

export const element = (id: string): HTMLElement => document.getElementById(id) as HTMLElement;

export function fill(id: string, ...content: Markup[]): void {
  element(id).innerHTML = content.map(({ text }) => text).join('');
}

/** Acts on a click at anything within `id` that fits the selector, also at what is drawn later. */
export function onClick(id: string, selector: string, act: (target: HTMLElement) => void): void {
  element(id).addEventListener('click', ({ target }) => {
    const found = (target as Element).closest<HTMLElement>(selector);
    if (found) act(found);
  });
}
