/** A client makes all its queues through DEVX, and they talk to each other. Either its commands or its entries are mutated. */
import * as abi from '../../../dist/adapters/mlx5/devx/abi.js';
import { Mailbox } from '../../../dist/adapters/mlx5/devx/mailbox.js';
import * as mlx5 from '../../../dist/adapters/mlx5/layout.js';
import { SendDriver } from '../../../dist/adapters/mlx5/send-driver.js';
import { LOG_LIST_SIZE, TagEvent } from '../../../dist/adapters/mlx5/tags/layout.js';
import { Client } from '../client.js';
import { FUZZED } from '../episodes.js';
import { Session } from '../session.js';
import { DC_KEY, REGION_BYTES } from '../work.js';
import { Entries } from './entries.js';
import { Firmware } from './firmware.js';

const [LOG_RING, LOG_COMPLETIONS] = [6, 10];
const [RC, UD, DCI] = [0, 2, 5];
const RIGHTS = { rre: 1, rwe: 1, rae: 1 };

class Episode {
  constructor(client, tally, rates) {
    this.session = new Session(client, 'mlx5', FUZZED);
    client.rate = rates.commands / 8;
    this.firmware = new Firmware(this.session, tally, rates.commands);
    Object.assign(this, { client, dice: client.dice, tally, rates });
  }

  play(rounds) {
    const { firmware, session, dice } = this;
    this.#askAboutDevice();
    const [signed, psv] = this.#makeKeys();
    this.cq = this.#makeCq();
    const rmp = this.#makeShared('CREATE_RMP', { state: 1, wq_type: dice.below(2) });
    const ofTags = { topology: 1, offload: 1, cqn: this.cq.number, log_matching_list_sz: LOG_LIST_SIZE };
    const xrq = this.#makeShared('CREATE_XRQ', ofTags);
    firmware.command('MODIFY_RMP', { rmpn: rmp.number, state: 1, modify_lwm: 1, lwm: 2 }, { of: rmp });
    firmware.command('SET_XRQ_DC_PARAMS_ENTRY', { xrqn: xrq.number, mtu: 3, ack_timeout: 8 }, { of: xrq });
    const [target, own] = [this.#makeTarget(xrq, 1), this.#makeTarget(rmp, 0)];
    const [near, far, initiator] = [this.#makeQp(RC, xrq), this.#makeQp(RC, xrq, 1), this.#makeQp(DCI, xrq)];
    const datagrams = this.#makeQp(UD, rmp);
    const unexpected = () => {
      const { answer } = firmware.command('QUERY_XRQ', { xrqn: xrq.number }, { of: xrq });
      return answer ? new Mailbox(abi.XRQ, answer).get('hw_phase_cnt') : 0;
    };
    const entries = new Entries(dice, { region: session.region, signed, psv, target: own.number });
    for (let round = 0; round < rounds; round++) {
      const count = unexpected();
      entries.unexpected = () => count;
      for (const { receives } of [rmp, xrq]) this.#offer(receives);
      const isOnDc = round % 3 === 2;
      for (const [qp, peer] of isOnDc
        ? [[initiator]]
        : [
            [far, near],
            [near, far],
          ])
        this.#connect(qp, peer);
      const sender = isOnDc ? initiator : near;
      this.#post(sender, entries, isOnDc ? () => Entries.addAddress(sender.driver, FUZZED, target.number) : undefined);
      // Any change of state looks at the doorbell record.
      for (const name of ['RTS2RTS_QP', 'SQD_RTS_QP']) this.#move(name, sender);
      this.client.sync();
      this.#drain();
    }
    this.#failDatagram(datagrams);
    this.#move('2ERR_QP', near);
    this.#move('RTS2RTS_QP', initiator, { qpc_ext: 1, opt_param_mask_95_32: 1 }, abi.QP_EXTENSION);
    firmware.command('QUERY_QP', { qpn: near.number }, { of: near });
    firmware.command('QUERY_CQ', { cqn: this.cq.number }, { of: this.cq });
    firmware.command('QUERY_RMP', { rmpn: rmp.number }, { of: rmp });
    for (const name of ['DRAIN_DCT', 'QUERY_DCT']) firmware.command(name, { dctn: target.number }, { of: target });
    if (this.rates.commands === 0) this.client.checkGuards();
    firmware.tryTheRest(this.cq, near);
    firmware.windDown();
    session.windDown();
  }

  #askAboutDevice() {
    const { firmware, dice } = this;
    firmware.command('QUERY_HCA_CAP', { op_mod: 2 * dice.pick([0, 2, 3, 4, 32]) });
    firmware.command('QUERY_ROCE_ADDRESS', { roce_address_index: 1 });
    for (const name of ['QUERY_LAG', 'QUERY_NIC_VPORT_CONTEXT', 'ALLOC_PD', 'CREATE_RESERVED_QPN'])
      firmware.command(name);
  }

  /** A key over the umem, pieces of that, a list over those, and a key for signatures. */
  #makeKeys() {
    const { firmware, session } = this;
    const { pd, region } = session;
    const make = (fields, ...list) => {
      const tail = Buffer.alloc(list.length * mlx5.DataAt.End);
      for (const [index, key] of list.entries()) {
        tail.writeUInt32BE(4096, index * mlx5.DataAt.End + mlx5.DataAt.Length);
        tail.writeInt32BE(key, index * mlx5.DataAt.End + mlx5.DataAt.Key);
      }
      const sizes = { translations_octword_size: 4, translations_octword_actual_size: list.length };
      const key = firmware.command(
        'CREATE_MKEY',
        { pd, qpn: 0xffffff, lw: 1, rw: 1, rr: 1, len: 8192, ...sizes, ...fields },
        { tail },
      );
      firmware.command('QUERY_MKEY', { mkey_index: key.number }, { of: key });
      session.keys.push(key.number << 8);
      return key.number << 8;
    };
    const plain = make({ access_mode_1_0: 1, mkey_umem_id: firmware.umem, mkey_umem_offset: region.address });
    const pieces = make({ access_mode_1_0: 3, log_entity_size: 12 }, plain, plain);
    make({ access_mode_1_0: 2 }, pieces, plain);
    const signed = make({ access_mode_1_0: 2, umr_en: 1, bsf_en: 1 }, pieces, plain);
    return [signed, firmware.command('CREATE_PSV', { num_psv: 1, pd }).number ?? 0];
  }

  #makeCq() {
    const { firmware } = this;
    const {
      ring,
      record,
      address,
      fields: { pd, ...fields },
    } = firmware.place(mlx5.CqeAt.End << LOG_COMPLETIONS);
    const place = { cq_umem_id: firmware.umem, cq_umem_offset: address, log_cq_size: LOG_COMPLETIONS, c_eqn: 1 };
    ring.fill(0xf0);
    return { ...firmware.command('CREATE_CQ', { ...fields, ...place }), ring, record, consumed: 0 };
  }

  #makeShared(name, more) {
    const { firmware } = this;
    const {
      ring,
      record,
      address,
      fields: { uar_page, ...fields },
    } = firmware.place(32 << LOG_RING);
    const place = { wq_umem_id: firmware.umem, wq_umem_offset: address, log_wq_sz: LOG_RING, log_wq_stride: 5 };
    const receives = this.session.family.receives(ring, record, true);
    const made = firmware.command(name, { ...fields, ...place, ...more });
    const taken = () => {
      const [query, field, layout] =
        name === 'CREATE_RMP' ? ['QUERY_RMP', 'rmpn', abi.RMP] : ['QUERY_XRQ', 'xrqn', abi.XRQ];
      const { answer } = firmware.command(query, { [field]: made.number }, { of: made });
      return answer ? new Mailbox(layout, answer).get('hw_counter') : 0;
    };
    return { ...made, receives: { ...receives, taken, posted: 0 } };
  }

  #makeTarget(srq, offload_type) {
    const fields = { cqn: this.cq.number, srqn_xrqn: srq.number, pd: this.session.pd, dc_access_key: DC_KEY };
    return this.firmware.command('CREATE_DCT', { ...fields, ...RIGHTS, offload_type, mtu: 3, my_addr_index: 1 });
  }

  /** With `no_sq`, the device sends on it. */
  #makeQp(st, srq, no_sq = 0) {
    const { firmware, cq, dice } = this;
    const { ring, record, address, fields } = firmware.place(mlx5.BLOCK_BYTES << LOG_RING);
    const made = firmware.command('CREATE_QP', {
      ...{ ...fields, st, wq_umem_id: firmware.umem, wq_umem_offset: address, log_sq_size: LOG_RING, no_sq },
      ...{ cqn_snd: cq.number, cqn_rcv: cq.number, rq_type: 1, srqn_rmpn_xrqn: srq.number, offload_type: no_sq },
      log_num_dci_errored_streams: dice.below(3),
    });
    return { ...made, ring, record };
  }

  #move(name, qp, fields = {}, layout = undefined) {
    this.firmware.command(name, { qpn: qp.number, ...fields }, { of: qp, layout });
  }

  #connect(qp, peer) {
    const fields = {
      ...{ ...RIGHTS, vhca_port_num: 1, mtu: 3, remote_qpn: peer?.number, rgid_rip: FUZZED.bytes, src_addr_index: 1 },
      ...{
        log_sra_max: 2,
        log_rra_max: 2,
        ack_timeout: 8,
        retry_count: 1,
        min_rnr_nak: 1,
        drain_sigerr: this.dice.below(2),
      },
    };
    this.#move('2RST_QP', qp);
    this.client.sync();
    qp.record.fill(0);
    qp.driver = new SendDriver(qp.number, qp.ring, qp.record, this.session.family.register);
    for (const name of ['RST2INIT_QP', 'INIT2INIT_QP']) this.#move(name, qp, { ...fields, opt_param_mask: 1 << 11 });
    for (const name of ['INIT2RTR_QP', 'RTR2RTS_QP']) this.#move(name, qp, fields);
  }

  #failDatagram(qp) {
    this.#connect(qp);
    qp.driver.begin(0x7f, 0, 0);
    qp.driver.finish();
    qp.driver.ring();
    for (const name of ['RTS2RTS_QP', 'SQERR2RTS_QP']) this.#move(name, qp);
  }

  #offer(receives) {
    const { address, lkey: key } = this.session.region;
    const end = Math.min(receives.taken() + 32, receives.posted + 32);
    for (; receives.posted < end; receives.posted++)
      receives.post({ elements: [{ address: address + REGION_BYTES - 2000, length: 2000, key }] });
    receives.ring();
  }

  /** An error flushes all behind it, so the queue is short. */
  #post({ driver, ring }, entries, address) {
    const { dice, session, rates } = this;
    for (let left = 12; left > 0; left--) {
      entries.draft(driver, address);
      const at = driver.finish() * mlx5.BLOCK_BYTES;
      if (at < 0 || !dice.chance(rates.entries)) continue;
      // The control segment has its mutants elsewhere.
      const entry = ring.subarray(at + (dice.chance(0.9) ? mlx5.ControlAt.End : 0), at + driver.length);
      dice.mutate(entry, { bigEndian: true, known: session.keys });
      this.tally.add('inputs');
    }
    driver.ring();
  }

  #drain() {
    const { cq, tally } = this;
    const count = 1 << LOG_COMPLETIONS;
    for (let left = count; left > 0; left--, cq.consumed++) {
      const entry = cq.ring.subarray((cq.consumed % count) * mlx5.CqeAt.End);
      if (!mlx5.isCompleted(entry[mlx5.CqeAt.Ownership], cq.consumed, count)) break;
      const opcode = entry[mlx5.CqeAt.Ownership] >> 4;
      const sent = mlx5.SendOpcode[entry[mlx5.CqeAt.Qpn]] ?? 'unknown';
      if (opcode === mlx5.CqeOpcode.SignatureError) tally.add('signature errors');
      else if (opcode === mlx5.CqeOpcode.Sent) tally.add(`${sent} done`);
      else if (opcode === mlx5.CqeOpcode.SendError)
        tally.add(entry[mlx5.CqeAt.Syndrome] === mlx5.Syndrome.Flushed ? 'flushed' : `${sent} failed`);
      else if (entry[mlx5.CqeAt.Application] === 1) tally.add(TagEvent[entry[mlx5.CqeAt.TagEvent]]);
    }
    cq.record.writeUInt32BE(cq.consumed, mlx5.RecordAt.Consumed);
  }
}

export function devxEpisode(dice, tally, run) {
  const client = new Client(FUZZED, run, dice, tally);
  const isOfCommands = dice.seed % 2 === 0;
  const rates = isOfCommands
    ? { commands: dice.pick([1, 4, 12]), entries: 0 }
    : { commands: 0, entries: dice.pick([0.2, 0.6]) };
  try {
    new Episode(client, tally, rates).play(isOfCommands ? 3 : 60);
  } finally {
    client.close();
  }
}
