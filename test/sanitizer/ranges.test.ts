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
  for (let step = 0; step < 3000; step++) {
    const range = below(4) === 0 && all.length > 0 ? [...all[0]] : anyRange();
    index.add(...range, range);
    all.push(range);
    for (const gone of all.splice(below(all.length), below(3))) index.delete(...gone, gone);
    const asked = anyRange();
    assert.deepEqual([...index.overlapping(...asked)].sort(), all.filter((each) => overlap(each, asked)).sort());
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
