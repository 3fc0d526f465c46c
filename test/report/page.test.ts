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
import { needs, scratchFolder } from '../support/tools.js';
import { dissect } from '../support/tshark.js';
import { ack, back, ethernet, pcap, send, there } from './support.js';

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

  test('a capture without RoCE says so', async (t) => {
    const page = await open(t, saved(pcap([there(Buffer.alloc(20), { port: 53 })])));
    assert.match(await page.locator('#notices').textContent(), /holds no RoCE packet/);
  });
});
