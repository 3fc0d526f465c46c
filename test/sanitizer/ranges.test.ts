import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ReplacedPages } from '../../dist/host/sanitizer/replaced-pages.js';
import { seededRandom } from '../../dist/model/environment.js';
import { RangeIndex } from '../../dist/model/range-index.js';

const random = seededRandom(1);
const below = (limit) => (random() >>> 0) % limit;
const anyRange = () => [2 ** 46 + below(3000), 1 + below(2 ** below(11))];
const overlap = ([start, length], [otherStart, otherLength]) =>
  start < otherStart + otherLength && otherStart < start + length;

test('an index finds the ranges that a search of all finds', () => {
  const [index, all] = [new RangeIndex(), []];
  for (let step = 0; step < 600; step++) {
    const [address, length] = below(4) === 0 && all.length > 0 ? all[0].range : anyRange();
    all.push({ address, length, range: [address, length], step });
    index.add(all.at(-1));
    for (const gone of all.splice(below(all.length), below(5) >> 2)) index.delete(gone);
    const asked = anyRange();
    const found = [...index.overlapping(...asked)].sort((a, b) => a.step - b.step);
    assert.deepEqual(
      found,
      all.filter(({ range }) => overlap(range, asked)),
    );
  }
});

test('a page counts as replaced if any later change has touched it', () => {
  const [pages, changes] = [new ReplacedPages(), []];
  for (let step = 0; step < 2000; step++) {
    const [[start, length], asked] = [anyRange(), anyRange()];
    pages.add(start, start + length);
    changes.push([start, length]);
    const time = Math.max(0, changes.length - below(30));
    const hasChanged = changes.slice(time).some((change) => overlap(change, asked));
    assert.equal(pages.hasChangedSince(time, asked[0], asked[0] + asked[1]), hasChanged);
  }
});
