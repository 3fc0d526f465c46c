/** The connection manager's times, with Linux's values. Messages give them as exponents of 4.096 µs. */

/** About 4 s for an answer, and a minute for a program that must decide. */
export const RESPONSE_TIMEOUT = 20;
export const SERVICE_TIMEOUT = 24;
export const PACKET_LIFE_TIME = 16;
export const ACK_DELAY = 15;
export const MAX_RETRIES = 15;

/** How long a silent peer is awaited by a program in TypeScript, and for an id that has been destroyed. */
export const SHORT_WAIT_MS = 13_500;

const LARGEST_EXPONENT = 31;

export const millisecondsOf = (exponent: number): number => 2 ** Math.max(Math.min(exponent, LARGEST_EXPONENT) - 8, 0);

/** A round trip and the responder's delay, rounded to the nearest exponent. */
export function ackTimeoutOf(ackDelay: number, packetLifeTime: number): number {
  const roundTrip = packetLifeTime + 1;
  const sum = Math.max(roundTrip, ackDelay) + (Math.abs(roundTrip - ackDelay) <= 1 ? 1 : 0);
  return Math.min(sum, LARGEST_EXPONENT);
}
