// The cluster's replicated state, driven by hand. A second copy follows every entry and is never restored,
// so whatever a snapshot forgets shows as a difference between the two.

import { expect } from 'vitest';
import { MIB, atOnce } from '../../../src/base/index.ts';
import type { AttemptRecord } from '../../../src/jobs/attempts.ts';
import { entriesOf } from '../../../src/jobs/master/large-commands.ts';
import { checkSubmission, dueJobs, entriesToStart, entryToEnd } from '../../../src/jobs/master/queue.ts';
import type { JobCommand, JobResult } from '../../../src/jobs/master/state.ts';
import type { JobSpec } from '../../../src/jobs/spec.ts';
import type { StageSpec } from '../../../src/jobs/stages.ts';
import type { RpcError } from '../../../src/net/method.ts';
import { ClusterState, type ClusterCommand } from '../../../src/node/cluster-state.ts';

const BLOCK_BYTES = 16 * MIB;
const COMMON = { description: 'a test', uploadIds: [] };

type Options = StageSpec['options'];

export function runSpec(source: string, name?: string, options: Options = {}, stageCount = 1): JobSpec {
  return {
    ...COMMON,
    inputs: { kind: 'files', sources: [{ source }] },
    stages: Array(stageCount).fill({ options }),
    output: name === undefined ? { kind: 'result' } : { kind: 'file', name, force: false },
  };
}

export function mapleSpec(source: string, name: string, options: Options = {}, more = {}): JobSpec {
  return {
    ...runSpec(source, name, options),
    output: { kind: 'prefix', name, force: false, append: false, ...more },
  };
}

export function juiceSpec(prefix: string, output: string, options: Options = {}): JobSpec {
  return { ...runSpec('', output, options), inputs: { kind: 'prefix', name: prefix, deleteInput: true } };
}

export class DrivenState {
  state = new ClusterState();
  readonly #follower = new ClusterState();
  #index = 0;

  get table() {
    return this.state.jobs;
  }

  get namespace() {
    return this.state.namespace;
  }

  apply(command: ClusterCommand): JobResult & { uploadId?: string } {
    const json = JSON.stringify(command);
    expect(Buffer.byteLength(json)).toBeLessThan(MIB);
    const position = { epoch: 1, index: ++this.#index };
    this.#follower.apply(JSON.parse(json), position);
    return this.state.apply(JSON.parse(json), position);
  }

  commit(command: JobCommand, pieceLength?: number): JobResult {
    return [...entriesOf(command, pieceLength)].map(({ entry }) => this.apply(entry)).at(-1)!;
  }

  submit(spec: JobSpec): JobResult {
    let waits;
    try {
      waits = checkSubmission(this.table, spec);
    } catch (error) {
      return { refusal: (error as RpcError).code, message: (error as RpcError).message };
    }
    const result = this.commit({ type: 'jobs.queue', spec, waits, nowMs: 0 });
    this.startNext();
    return result;
  }

  cancel(job: string | undefined, attempts: AttemptRecord[] = []): void {
    this.commit(entryToEnd(this.table, job!, { state: 'cancelled' }, attempts, 1));
    this.startNext();
  }

  startNext(): void {
    while (this.table.data.hasDropped) this.commit({ type: 'jobs.release-dropped' });
    for (let due = dueJobs(this.table, new Set()); due.length > 0; due = dueJobs(this.table, new Set()))
      for (const entry of atOnce(entriesToStart(this.table, due[0], 0)))
        expect(this.commit(entry)).toEqual({});
  }

  /** The first job that is running, if any is. */
  get running() {
    return this.table.running.values().next().value;
  }

  record(id: string | undefined) {
    return this.table.jobs.get(id!)!.record;
  }

  restore(): void {
    const chunks = [...this.state.snapshot()];
    this.state = new ClusterState();
    const restoration = this.state.startRestore();
    for (const chunk of chunks) restoration.add(chunk);
    restoration.finish();
    this.expectFollowerToAgree();
  }

  expectFollowerToAgree(): void {
    const parsed = (state: ClusterState) => [...state.jobs.snapshot()].map((chunk) => JSON.parse(chunk));
    expect(parsed(this.state)).toEqual(parsed(this.#follower));
  }

  /** An object if it has no name, and then its upload stays open. `holdersOf` is asked for each block. */
  write(
    name: string,
    sizeBytes: number,
    holdersOf = (): string[] => ['n0'],
  ): { uploadId: string; fileId: string } {
    const begun = this.apply({
      type: 'sdfs.begin',
      tag: 'tag',
      replicas: 1,
      names: [],
      force: true,
      nowMs: 0,
    });
    const uploadId = begun.uploadId!;
    const blocks = Array.from({ length: Math.ceil(sizeBytes / BLOCK_BYTES) }, (_, index) => ({
      id: `${uploadId}-${index}`,
      sizeBytes: Math.min(BLOCK_BYTES, sizeBytes - index * BLOCK_BYTES),
      checksum: 0,
      holderIds: holdersOf(),
    }));
    const ids = [...new Set(blocks.flatMap(({ holderIds }) => holderIds))];
    const written = {
      uploadId,
      files: [{ name, digest: '', blocks }],
      quorum: { liveIds: ids, stayingIds: ids },
    };
    const result = this.apply(
      name
        ? { type: 'sdfs.commit', ...written, force: true, isLast: true, nowMs: 0 }
        : { type: 'sdfs.commit-objects', ...written, isLast: false },
    );
    expect(result.refusal).toBeUndefined();
    return { uploadId, fileId: `${uploadId}-0` };
  }

  names(): string[] {
    return this.namespace.files.all().map(({ name }) => name);
  }

  /** The files and objects that jobs hold. */
  held(): string[] {
    return [...this.table.jobs.keys()].flatMap((id) =>
      this.namespace.jobData.heldBy(id).map((object) => object.id),
    );
  }
}
