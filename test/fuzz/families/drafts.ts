import { ReceiveWork, SendWork } from '../../../dist/model/work.js';

export const [send, receive] = [new SendWork(), new ReceiveWork()];

export const viewOf = ({ buffer, byteOffset }, at, length) => Buffer.from(buffer, byteOffset + at, length);
