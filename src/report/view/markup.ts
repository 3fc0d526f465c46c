/** HTML or SVG that we wrote. Any other text is escaped on its way in. */
export class Markup {
  constructor(readonly text: string) {}
}

type Part = Markup | string | number | false | undefined | readonly Part[];

function written(part: Part): string {
  if (part instanceof Markup) return part.text;
  if (typeof part === 'object') return part.map(written).join('');
  if (typeof part === 'number') return String(Math.round(part * 100) / 100);
  return (part || '').replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export const markup = (pieces: TemplateStringsArray, ...parts: Part[]): Markup =>
  new Markup(pieces.map((piece, index) => piece + written(parts[index])).join(''));
