// The simulated state machine: a list of items, and the members, as a real node keeps them in its log.

export interface Member {
  id: string;
  rank: number;
  mayVote: boolean;
  mayLead: boolean;
}

export type Command = { item: string } | { members: Member[] };

export class Ledger {
  items: string[] = [];
  members: Member[] = [];
  epochs: number[] = [];

  /** An item's result is its position. */
  apply(command: Command, { epoch }: { epoch: number }) {
    if (this.epochs.at(-1) !== epoch) this.epochs.push(epoch);
    if ('item' in command) return this.items.push(command.item) - 1;
    this.members = command.members;
    return undefined;
  }

  snapshot() {
    return [JSON.stringify([this.members, this.epochs]), ...this.items];
  }

  startRestore() {
    const chunks: string[] = [];
    return {
      add: (chunk: string) => void chunks.push(chunk),
      finish: () => {
        [this.members, this.epochs] = JSON.parse(chunks[0]);
        this.items = chunks.slice(1);
      },
    };
  }
}
