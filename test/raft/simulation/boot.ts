// Starts the pure state machine from a database, as the driver does.

import { Applier } from '../../../src/raft/applier.ts';
import { Consensus } from '../../../src/raft/consensus.ts';
import type { LogDatabase } from '../../../src/raft/database.ts';
import type { Settings } from '../../../src/raft/settings.ts';
import { Ledger } from './ledger.ts';

export function boot(selfId: string, disk: LogDatabase, settings: Settings, random: () => number) {
  const ledger = new Ledger();
  const stored = disk.load();
  const applier = new Applier(ledger, settings);
  if (stored.snapshot) {
    const { id, pieceCount } = stored.snapshot;
    const restoration = applier.startRestore();
    for (let number = 0; number < pieceCount; number++) restoration.add(disk.readPiece(id, number)!);
    restoration.finish(stored.snapshot);
  }
  const consensus = new Consensus({ selfId, stored, applier, settings, random, nameOf: (id) => id });
  while (consensus.applyCommitted());
  return { consensus, ledger };
}
