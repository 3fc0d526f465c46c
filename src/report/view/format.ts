export const grouped = (count: number): string => String(count).replace(/\B(?=(\d{3})+$)/g, ',');

export const plural = (count: number, noun: string): string => `${grouped(count)} ${noun}${count === 1 ? '' : 's'}`;

function scaled(value: number, step: number, units: readonly string[]): string {
  let [rest, unit] = [value, 0];
  for (; Math.abs(rest) >= step && unit < units.length - 1; unit++) rest /= step;
  return `${Math.abs(rest) >= 100 ? Math.round(rest) : Number(rest.toPrecision(3))} ${units[unit]}`;
}

export const sizeText = (bytes: number): string => scaled(bytes, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB']);

export const timeText = (microseconds: number): string => scaled(microseconds, 1000, ['µs', 'ms', 's']);

export const rateText = (bitsPerSecond: number): string =>
  scaled(bitsPerSecond, 1000, ['b/s', 'kb/s', 'Mb/s', 'Gb/s', 'Tb/s']);

/** In seconds, as Wireshark's time column has it. */
export const stampText = (microseconds: number): string => (microseconds / 1e6).toFixed(6);

export const shortened = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length - 1)}…` : text;
