// The master's side of an upload: it begins the upload, ranks the nodes for its blocks, renews its lease and proposes
// its commits. The rules are checked when the Raft entry is applied (`state/uploads.ts`), not before it is proposed.
// That makes them atomic, and keeps a repeated request from being refused because of its own first success.

import { randomBytes } from 'node:crypto';
import { isLive } from '../../membership/member.ts';
import { isRpcError } from '../../net/method.ts';
import { forwarder, holderOf, membersById, quorumOf, type SdfsContext } from '../context.ts';
import type { SdfsMaster } from '../master/sdfs-master.ts';
import {
  DEFAULT_REPLICAS,
  addBlocks,
  beginUpload,
  checkNames,
  commitAppend,
  commitFiles,
  commitObjects,
  endUpload,
  placeBlocks,
  renewUpload,
  type Placements,
} from '../methods.ts';
import { fileName } from '../names.ts';
import type { Quorum, SdfsCommand } from '../state/commands.ts';
import { refusal } from '../state/file-tree.ts';
import type { OpenUpload } from '../state/uploads.ts';
import { commitOrRefuse, originOf } from './changes.ts';

type Write = Extract<SdfsCommand, { quorum: Quorum }>;

export class UploadService {
  readonly #context: SdfsContext;
  readonly #master: () => SdfsMaster;
  readonly #unapplied = new Set<Write>();

  constructor(context: SdfsContext, master: () => SdfsMaster) {
    this.#context = context;
    this.#master = master;
    this.#servePlacement();
    this.#serveCommits();
  }

  /** Whether a commit that is not applied yet could still make the node a holder. */
  mayAddTo(nodeId: string): boolean {
    return [...this.#unapplied].some(({ quorum }) => quorum.stayingIds.includes(nodeId));
  }

  #servePlacement(): void {
    const context = this.#context;
    const begin = forwarder(context, beginUpload, async (request, askedId) => {
      const { requestId, replicas = DEFAULT_REPLICAS, force = false, sizesBytes } = request;
      const names = request.names.map(fileName);
      const tag = randomBytes(5).toString('hex');
      const command = { type: 'sdfs.begin', tag, replicas, names, force, nowMs: Date.now() } as const;
      const upload = await this.#renew((await commitOrRefuse(context, command, requestId)).uploadId!);
      return { uploadId: upload.id, ...this.#rankNodes(upload, sizesBytes, askedId, []) };
    });
    context.handle(beginUpload, begin);

    const place = forwarder(
      context,
      placeBlocks,
      async ({ uploadId, sizesBytes, excludedIds = [] }, askedId) =>
        this.#rankNodes(await this.#renew(uploadId), sizesBytes, askedId, excludedIds),
    );
    context.handle(placeBlocks, place);

    context.handleOnMaster(renewUpload, ({ uploadId }) => this.#renew(uploadId).then(() => null));

    context.handleOnMaster(checkNames, async ({ names, force = false }) => {
      await context.confirmMaster();
      context.namespace.files.checkWrite(names.map(fileName), force, Date.now());
      return null;
    });
  }

  #serveCommits(): void {
    const context = this.#context;
    context.handleOnMaster(addBlocks, ({ requestId, uploadId, blocks }) =>
      this.#write({ type: 'sdfs.add-blocks', uploadId, blocks, quorum: quorumOf(this.#context) }, requestId),
    );

    context.handleOnMaster(
      commitFiles,
      ({ requestId, uploadId, force = false, isLast = false, ...request }) => {
        const files = request.files.map((file) => ({ ...file, name: fileName(file.name) }));
        const quorum = quorumOf(this.#context);
        return this.#write(
          {
            type: 'sdfs.commit',
            uploadId,
            files,
            quorum,
            force,
            isLast,
            nowMs: Date.now(),
            origin: originOf(request.by, { changeId: request.changeId }),
          },
          requestId,
        );
      },
    );

    context.handleOnMaster(commitAppend, ({ requestId, uploadId, expects, isLast = false, ...request }) => {
      const file = { ...request.file, name: fileName(request.file.name) };
      const quorum = quorumOf(this.#context);
      return this.#write(
        { type: 'sdfs.append', uploadId, file, quorum, expects, isLast, nowMs: Date.now() },
        requestId,
      );
    });

    context.handleOnMaster(commitObjects, ({ requestId, uploadId, files, isLast = false }) =>
      this.#write(
        { type: 'sdfs.commit-objects', uploadId, files, quorum: quorumOf(this.#context), isLast },
        requestId,
      ),
    );

    context.handleOnMaster(endUpload, async ({ uploadId }) => {
      await context.commit({ type: 'sdfs.end', uploadIds: [uploadId] });
      return null;
    });
  }

  async #renew(uploadId: string): Promise<OpenUpload> {
    // A new master may not have applied the upload's beginning yet.
    if (!this.#context.namespace.uploads.open.has(uploadId)) await this.#context.confirmMaster();
    this.#master().renewLease(uploadId);
    return this.#context.namespace.uploads.require(uploadId);
  }

  #rankNodes(
    { id, staged }: OpenUpload,
    sizesBytes: number[],
    askedId: string,
    excludedIds: string[],
  ): Placements {
    const master = this.#master();
    const members = membersById(this.#context);
    const nodes = master.nodes().filter((node) => !excludedIds.includes(node.id));
    const { replicas } = staged;
    return {
      replicaCount: Math.max(1, Math.min(replicas, quorumOf(this.#context).liveIds.length)),
      rankings: sizesBytes.map((sizeBytes) =>
        master.placement
          .rank(nodes, { uploadId: id, replicas, sizeBytes, askedId })
          .map((nodeId) => holderOf(members.get(nodeId)!)),
      ),
    };
  }

  async #write(command: Write, requestId: string): Promise<null> {
    const master = this.#master();
    master.renewLease(command.uploadId);
    this.#unapplied.add(command);
    try {
      await commitOrRefuse(this.#context, command, requestId);
    } catch (error) {
      if (!isRpcError(error, 'too-few-replicas')) throw error;
      const writable = this.#context.members().filter((member) => isLive(member) && !member.isLeaving);
      throw refusal('too-few-replicas', error.message, {
        ...(error.data as object),
        nodes: writable.map(holderOf),
      });
    } finally {
      this.#unapplied.delete(command);
    }
    master.placement.settle(command.uploadId);
    return null;
  }
}
