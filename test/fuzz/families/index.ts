/**
 * Each family's queues, as its driver makes and fills them. `makeCq`, `makeSrq` and `makeQp` give the provider's `part`
 * of a command, and `open`, which turns the response into queues. A queue's `post` returns the bytes of the entry, for
 * the caller to mutate before `ring`, or nothing if it is full. `indices` are the words that say how far it is.
 */
import { Efa } from './efa.js';
import { Mana } from './mana.js';
import { Mlx5 } from './mlx5.js';
import { Rxe } from './rxe.js';

export const FAMILIES = { rxe: Rxe, mlx5: Mlx5, mana: Mana, efa: Efa };
