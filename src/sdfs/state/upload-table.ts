// The uploads that are open, and enough about those that are over to tell what became of any block id.
// An upload's id is `TAG-SERIAL`, and its blocks' ids add a dash and a suffix. Each epoch of each cluster
// has a random tag, so no id is ever given twice, not even after `recover` has lost the end of a log.

import type { StoredFile } from './block-table.ts';
import { refusal } from './file-tree.ts';

export interface Upload {
  readonly id: string;
  /** The blocks that were added ahead of a commit. It has no name yet, but is repaired like any file. */
  staged: StoredFile;
  /** Its writer has finished, and left no stray replica on any node. */
  isClean: boolean;
}

/** Plain data, as a snapshot stores it. */
export interface UploadHistory {
  /** This epoch's, once it has had an upload. */
  tag: string | null;
  begunCounts: Record<string, number>;
  /** Uploads that were open at a `recover`. The lost part of the log may have committed them. */
  doubtfulIds: string[];
}

export function blankFile(replicas: number): StoredFile {
  return { name: '', sizeBytes: 0, modifiedMs: 0, digest: '', replicas, blocks: [] };
}

export class UploadTable {
  readonly open = new Map<string, Upload>();
  readonly history: UploadHistory;

  constructor(history: UploadHistory = { tag: null, begunCounts: {}, doubtfulIds: [] }) {
    this.history = history;
  }

  begin(freshTag: string, replicas: number): Upload {
    const tag = (this.history.tag ??= freshTag);
    const serial = this.history.begunCounts[tag] ?? 0;
    this.history.begunCounts[tag] = serial + 1;
    const upload = { id: `${tag}-${serial}`, staged: blankFile(replicas), isClean: false };
    this.open.set(upload.id, upload);
    return upload;
  }

  require(id: string): Upload {
    const upload = this.open.get(id);
    if (upload) return upload;
    throw refusal('upload-expired', 'The upload was silent for too long, and is over. Start it again.');
  }

  startEpoch(): void {
    this.history.tag = null;
    for (const id of this.open.keys()) this.history.doubtfulIds.push(id);
    this.open.clear();
  }

  /** Of the upload that wrote the block. */
  stateOf(blockId: string): 'open' | 'over' | 'unknown' {
    const [, id = '', tag = '', serial] = /^((\w+)-(\d+))-/.exec(blockId) ?? [];
    if (this.open.has(id)) return 'open';
    const wasBegun = Number(serial) < (this.history.begunCounts[tag] ?? 0);
    return wasBegun && !this.history.doubtfulIds.includes(id) ? 'over' : 'unknown';
  }
}
