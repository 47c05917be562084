// The failure that a caller answers by trying again at the leader.

import { OperationError } from '../base/index.ts';

/** A proposal that was already under way may still be applied, so repeat it with the same `requestId`. */
export class NotLeaderError extends OperationError {
  readonly leaderId: string | undefined;

  constructor(leaderId?: string) {
    super('This node is not the master. Try again in a moment.');
    this.leaderId = leaderId;
  }
}
