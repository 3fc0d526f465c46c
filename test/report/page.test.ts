import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';
import { fileHeader, packetBlock } from '../../dist/wire/capture/writer.js';
import { rping, runPair } from '../support/pairs.js';
import { freshAddress, succeed, VERBWIRE } from '../support/processes.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';
import { dissect } from '../support/tshark.js';
import { ack, back, ethernet, frame, hex, pcap, send, there, words } from './support.js';

describe('the page in Chromium', needs('chromium', 'rping', 'tshark'), () => {
  const browsers = [];
  after(() => browsers[0]?.close());

  /** The test fails if the page logs anything, opens a dialog or asks for another file. */
  async function open(t, capture, options) {
    const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
    browsers[0] ??= await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
    const out = join(scratchFolder(), 'out.html');
    await succeed([...VERBWIRE, 'report', capture, '--out', out]);
    const page = await browsers[0].newPage(options);
    const events = [];
    for (const name of ['console', 'pageerror', 'dialog', 'request']) {
      page.on(name, (event) => events.push(`${name} ${event.url?.() ?? event.text?.() ?? event}`));
    }
    await page.goto(pathToFileURL(out).href);
    t.after(() => assert.deepEqual(events, [`request ${pathToFileURL(out)}`]));
    return page;
  }

  function saved(bytes, name = 'capture') {
    const path = join(scratchFolder(), name);
    writeFileSync(path, bytes);
    return path;
  }

  const labelsOn = (page) => page.locator('.row .label').allTextContents();

  test("a faulted rping shows its handshake, and tshark's count of faults and NAKs", async (t) => {
    const capture = join(scratchFolder(), 'rping.pcapng');
    const client = { address: freshAddress(), link: 'udp', fault: 'drop,opcode=write,nth=2', capture };
    await runPair(rping('-S', 20_000), { address: freshAddress() }, client);
    const page = await open(t, capture);
    assert.match((await labelsOn(page)).join(), /^CM REQ.*CM REP.*CM RTU.*WRITE.*NAK sequence error/);
    const filters = { NAK: 'infiniband.aeth.syndrome == 0x60', 'injected fault': 'frame.comment' };
    for (const [noun, filter] of Object.entries(filters)) {
      const count = await page.locator('.tile', { hasText: noun }).locator('b').textContent();
      assert.equal(Number(count), (await dissect(capture, filter)).length, noun);
    }
    for (const part of ['.cross', '#local .again.solid']) assert.ok((await page.locator(part).count()) > 0, part);
  });

  test('the keys and the filter lead to the trouble, also far down', async (t) => {
    const quiet = Array.from({ length: 600 }, (_, psn) => [there(send(0x11, psn)), back(ack(0x21, psn))]).flat();
    const refused = [there(send(0x11, 600)), back(ack(0x21, 600, 0x61))];
    const other = [there(send(0x12, 9000)), back(ack(0x22, 9000))];
    const page = await open(t, saved(pcap([...other, ...quiet, ...refused])));
    const { keyboard } = page;
    const details = () => page.locator('#details').textContent();

    assert.match(await page.locator('.verdict').textContent(), /QP 0x11 refused a SEND \(PSN 600\)/);
    await keyboard.press('n');
    assert.match(await details(), /Packet 1204 .*NAK invalid request/);
    const { y } = await page.locator('.row:focus').boundingBox();
    assert.ok(y > 0 && y < page.viewportSize().height);
    await keyboard.press('ArrowUp');
    assert.match(await details(), /SEND · 8 B · PSN 600/);
    await keyboard.press(']');
    assert.deepEqual(await labelsOn(page), ['SEND · 8 B · PSN 9000', 'ACK · PSN 9000']);

    await keyboard.press('/');
    await keyboard.type(' Ack  PSN 57');
    assert.deepEqual(await labelsOn(page), ['ACK · PSN 57']);
    await keyboard.type(' zz');
    assert.equal(await page.locator('#status').textContent(), 'Nothing fits the filter.');
    await keyboard.press('Escape');
    assert.equal(await page.locator('nav button').count(), 2);

    await page.locator('.tile', { hasText: 'NAK' }).press('Enter');
    assert.deepEqual(await labelsOn(page), ['NAK invalid request · PSN 600']);
    await page.getByText('Show #1204').click();
    assert.match(await details(), /Packet 1204/);
    await page.locator('#local .bin').first().click();
    assert.match(await details(), /Packet 3 /);
  });

  test("comments and the names of interfaces and files stay text, in the reader's colours", async (t) => {
    const text = `"'><img src=x onerror=alert(1)><!--<script>&amp;$&`;
    const comment = `</script></text></svg>${text}`;
    const block = packetBlock(1n, ethernet('0800', there(send(7, 1))), 'out', [comment]);
    const page = await open(t, saved(Buffer.concat([fileHeader(comment), block]), text), { colorScheme: 'dark' });
    await page.locator('.row').click();
    assert.equal(await page.locator('h1').textContent(), text);
    for (const part of ['header p', '#details']) assert.ok((await page.locator(part).textContent()).includes(comment));
    assert.equal(await page.locator('img').count(), 0);

    const background = () => page.locator('body').evaluate((body) => getComputedStyle(body).backgroundColor);
    const brightness = async () => Number((await background()).match(/\d+/));
    assert.ok((await brightness()) < 50);
    await page.emulateMedia({ colorScheme: 'light' });
    assert.ok((await brightness()) > 200);
  });

  /** Three connections. The longest has a loss at every 500th send. */
  const lossy = () => {
    const packets = [there(send(0x12, 9000)), back(ack(0x22, 9000)), there(send(0x13, 7000)), back(ack(0x23, 7000))];
    for (let psn = 0; psn < 1800; psn++) {
      if (psn % 500 === 24 && psn > 500) packets.push(there(send(0x11, psn)), back(ack(0x21, psn, 0x60)));
      packets.push(there(send(0x11, psn)), back(ack(0x21, psn)));
    }
    return saved(pcap(packets));
  };

  const focusOn = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

  /** Whether all of it lies in the window, with nothing on top of it. */
  const isInView = (locator) =>
    locator.evaluate((node) => {
      const { left, right, top, bottom } = node.getBoundingClientRect();
      const hits = [top + 3, bottom - 3].map((y) => document.elementFromPoint((left + right) / 2, y));
      return left >= 0 && right <= innerWidth && hits.every((hit) => node.contains(hit));
    });

  test('the chosen packet outlasts the filter, among its neighbours and with the focus', async (t) => {
    const page = await open(t, lossy());
    const { keyboard } = page;
    async function check(number) {
      assert.match(await focusOn(page), new RegExp(`^Packet ${number},`));
      assert.ok(await isInView(page.locator('.row:focus[aria-selected=true]')));
      for (const near of [number - 1, number + 1]) assert.ok(await isInView(page.getByLabel(`Packet ${near},`)));
    }
    const tile = page.locator('.tile', { hasText: 'NAK' });
    for (const [index, clear] of [() => tile.click(), () => keyboard.press('Escape')].entries()) {
      await tile.click();
      await page.locator('.row').nth(index).click();
      await clear();
      await check([1054, 2056][index]);
    }
    await keyboard.type('/#3059\n');
    await keyboard.press('Escape');
    await check(3059);

    await keyboard.type('/#1054\n/');
    for (let left = 5; left > 0; left--) await keyboard.press('Backspace');
    assert.equal(await focusOn(page), 'Filter');
    await keyboard.press('Enter');
    await check(1054);
  });

  test('`nak` finds only NAKs, and `retransmitted` and a PSN within a thick arrow find their rows', async (t) => {
    const write = [frame(0x06, 7, 70, [0, 0, 1, 768], 256), frame(0x07, 7, 71, [], 256), frame(0x08, 7, 72, [], 256)];
    const again = [there(send(7, 73)), back(ack(9, 73, 0x60)), there(send(7, 73)), back(ack(9, 73))];
    const page = await open(t, saved(pcap([...write.map((each) => there(each)), ...again])));
    const found = {
      nak: ['NAK sequence error · PSN 73'],
      retransmitted: ['SEND · 8 B · PSN 73'],
      71: ['WRITE · 768 B · PSN 70–72'],
      'psn 71': ['WRITE · 768 B · PSN 70–72'],
    };
    for (const [text, labels] of Object.entries(found)) {
      await page.fill('#filter', text);
      assert.deepEqual(await labelsOn(page), labels, text);
    }
  });

  test('in a window of 400 px all text is in view and apart, and nothing hides the chosen row', async (t) => {
    const viewport = { width: 400, height: 700 };
    const misplaced = (page) =>
      page.evaluate(() =>
        Array.from(document.querySelectorAll('svg'), (svg) => {
          const texts = Array.from(svg.querySelectorAll('text'), (text) => [
            text.textContent,
            text.getBoundingClientRect(),
          ]);
          const { left, right } = svg.getBoundingClientRect();
          const outside = texts.filter(
            ([, box]) => box.left < Math.max(0, left) || box.right > Math.min(innerWidth, right),
          );
          const overlapping = texts.filter(([, a]) =>
            texts.some(
              ([, b]) =>
                a !== b && a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom,
            ),
          );
          return [...outside, ...overlapping].map(([text]) => text);
        }).flat(),
      );
    const gids = hex(`fe80${'1234'.repeat(7)} fe80${'abcd'.repeat(7)}`);
    const longest = frame(0x0e, 3, 0xfffff0, [], 1024);
    const v1 = ethernet('8915', Buffer.concat([words(0x60000000, (longest.length << 16) | 0x1b01), gids, longest]));
    for (const capture of [inProject('test/captures/rc-rnr-nak-v6.pcap'), saved(pcap([v1], { linkType: 1 }))]) {
      assert.deepEqual(await misplaced(await open(t, capture, { viewport })), []);
    }

    const page = await open(t, lossy(), { viewport });
    assert.deepEqual(await misplaced(page), []);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), true);
    await page.keyboard.type('/0x11\n');
    for (const key of ['n', ...Array(12).fill('ArrowUp'), 'End', 'Home']) {
      await page.keyboard.press(key);
      assert.ok(await isInView(page.locator('.row:focus')), key);
      assert.ok(await isInView(page.locator('#heads')), key);
    }
  });

  test('Tab shows a ring in the diagram, a resize keeps the focus, and Home and End work in the list', async (t) => {
    const page = await open(t, lossy());
    const { keyboard } = page;
    await page.locator('.link').last().focus();
    await keyboard.press('Tab');
    assert.equal(await page.locator('.row:focus').evaluate((row) => getComputedStyle(row).outlineStyle), 'solid');
    await keyboard.press('n');
    const focused = await focusOn(page);
    await page.setViewportSize({ width: 600, height: 600 });
    await page.waitForFunction(() => document.querySelector('#diagram svg').clientWidth < 600);
    assert.equal(await focusOn(page), focused);
    assert.ok(await isInView(page.locator('.row:focus')));

    await page.locator('nav button').nth(1).click();
    for (const [key, queuePair] of Object.entries({ End: /0x13/, Home: /0x11/ })) {
      await keyboard.press(key);
      for (const text of [await focusOn(page), await page.locator('h2').textContent()]) assert.match(text, queuePair);
    }
  });

  test('another connection, chosen while scrolled down, shows its findings', async (t) => {
    const long = (qpn) => Array.from({ length: 200 }, (_, psn) => there(send(qpn, 1000 * qpn + psn)));
    const page = await open(t, saved(pcap([1, 2, 3].flatMap((index) => long(0x10 + index)))));
    for (const choose of [() => page.locator('nav button').nth(1).click(), () => page.keyboard.press(']')]) {
      await page.locator('.row').nth(150).click();
      await choose();
      assert.ok(await isInView(page.locator('#summary')));
    }
  });

  test('a capture without RoCE says so', async (t) => {
    const page = await open(t, saved(pcap([there(Buffer.alloc(20), { port: 53 })])));
    assert.match(await page.locator('#notices').textContent(), /holds no RoCE packet/);
  });
});
