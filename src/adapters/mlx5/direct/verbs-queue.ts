import { Status } from '../../../model/codes.js';
import { type Buffers, FRAME_PACKETS, type Frame, type PacketQueue } from '../../../model/packet-frame.js';
import type { ProviderCq, ProviderReceiveQueue } from '../../../model/provider.js';
import { ReceiveWork, Word64, WorkCompletion } from '../../../model/work.js';

/** The mode `ibv`: the batch verbs of a provider, whose completions say nothing of a packet but its length. */
export class VerbsQueue implements PacketQueue {
  failure = Status.Success;
  private readonly completions = Array.from({ length: FRAME_PACKETS }, () => new WorkCompletion());
  private readonly work = new ReceiveWork();
  private readonly start = new Word64();
  private next = 0;

  constructor(
    private readonly cq: Pick<ProviderCq, 'poll'>,
    private readonly receives: ProviderReceiveQueue,
    private readonly buffers: Buffers,
  ) {
    this.start.setNumber(buffers.address);
    this.work.list.add(buffers.bytes, buffers.key);
  }

  post(count: number): void {
    const { work, buffers, receives, start } = this;
    const { address } = work.list.elements[0];
    for (let left = count; left > 0; left--) {
      address.setSum(start, 0, this.next * buffers.bytes);
      receives.pushReceive(work);
      this.next = (this.next + 1) & (buffers.count - 1);
    }
    receives.ringReceive();
  }

  read(frame: Frame): void {
    const { completions } = this;
    const found = this.cq.poll(completions);
    let count = 0;
    for (; count < found && completions[count].status === Status.Success; count++) {
      frame.lengths[count] = completions[count].length;
    }
    if (count < found) this.failure = completions[count].status;
    frame.count = count;
  }
}
