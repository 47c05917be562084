// What goes into the membership machine, and what comes out.

import type { Claim, Identity } from './member.ts';
import type { Message } from './messages.ts';

export type Event =
  | { kind: 'timer' }
  | { kind: 'message'; message: Message }
  | { kind: 'introduce'; member: Identity }
  | { kind: 'forget'; id: string }
  | { kind: 'epoch'; epoch: number }
  /** Afterwards the machine heeds no event but this one, which repeats the farewell. */
  | { kind: 'farewell'; state: 'left' | 'failed' };

export type Refusal = 'other-cluster' | 'other-receiver' | 'forgotten' | 'older-epoch' | 'same-id';

export type Effect =
  | { kind: 'send'; address: string; message: Message }
  /** About another member. `previous` is absent if it is new. */
  | { kind: 'change'; claim: Claim; previous: Claim | undefined }
  | { kind: 'forgot'; claim: Claim }
  | { kind: 'refuted'; claim: Claim }
  | { kind: 'newer-epoch'; epoch: number; address: string }
  | { kind: 'refused'; reason: Refusal; message: Message };
