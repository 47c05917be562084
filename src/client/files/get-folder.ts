// Fetches a stored folder into a local one. Each file appears whole or not at all.

import { existsSync } from 'node:fs';
import { Semaphore, quote } from '../../base/index.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import { allFiles, allPages } from '../../sdfs/batches.ts';
import { inGroups, isSmall } from '../../sdfs/blocks/record.ts';
import {
  listFiles,
  lookupFolder,
  type FileAttributes,
  type FileCount,
  type LocatedFile,
} from '../../sdfs/methods.ts';
import { folderName, folderPrefix } from '../../sdfs/names.ts';
import { Download } from '../../sdfs/transfer/download.ts';
import { LocalFileError } from '../../sdfs/transfer/local-source.ts';
import {
  FileProblems,
  ProgressMeter,
  type Cluster,
  type FolderOptions,
  type ReadOptions,
} from '../../sdfs/transfer/transfer.ts';
import {
  SETTINGS_FILE,
  encodeBackupFile,
  encodeKeys,
  localNameOf,
  settingsOf,
  type FileSettings,
} from './backup.ts';
import { ConfinedFolder, attributesForJob, writeDraft, type Publish } from './local-target.ts';

const FETCHES_AT_ONCE = 4;

export interface GetFolderOptions extends ReadOptions, FolderOptions {
  /** The copy is for a job to use: it has only the ordinary files, and its owner can read and write each. */
  isForJob?: boolean | undefined;
}

/** Decides the local path, attributes and bytes of each stored file. */
interface Layout {
  pathFor(file: LocatedFile): string;
  attributesFor(file: LocatedFile): FileAttributes;
  encodeKeys(file: LocatedFile, read: (file: LocatedFile) => AsyncIterable<Buffer>): AsyncIterable<Buffer>;
}

class FolderFetch {
  readonly fetched: FileCount = { fileCount: 0, sizeBytes: 0 };
  readonly #download: Download;
  readonly #layout: Layout;
  readonly #meter: ProgressMeter;
  readonly #problems: FileProblems;

  constructor(download: Download, layout: Layout, meter: ProgressMeter, problems: FileProblems) {
    this.#download = download;
    this.#layout = layout;
    this.#meter = meter;
    this.#problems = problems;
  }

  /** If this fails, it leaves no draft behind. */
  async addAll(files: LocatedFile[]): Promise<void> {
    this.#download.keep(files);
    const slots = new Semaphore(FETCHES_AT_ONCE);
    const fetches = [...inGroups(files, (file) => file.sizeBytes)].map((batch) =>
      slots.run(() => this.#addBatch(batch)),
    );
    try {
      await Promise.all(fetches);
    } catch (error) {
      await Promise.allSettled([this.#download.close(), ...fetches]);
      throw error;
    }
  }

  async #addBatch(files: LocatedFile[]): Promise<void> {
    const { signal } = this.#download;
    signal.throwIfAborted();
    const small = files.filter(
      ({ blockCount, blocks, isKeyed }) => !isKeyed && blockCount === 1 && blocks.every(isSmall),
    );
    const contents = await this.#download.tryBatch(small);
    const drafts: [LocatedFile, Publish][] = [];
    const drafting = async (): Promise<void> => {
      for (const file of files) {
        const data = file.blockCount === 1 && !file.isKeyed ? contents.get(file.blocks[0]!.id) : undefined;
        await this.#orNoteProblem(async () => {
          const path = this.#layout.pathFor(file);
          const bytes = data ?? this.#contentOf(file);
          drafts.push([file, await writeDraft(path, bytes, signal, this.#layout.attributesFor(file))]);
          this.#meter.add(data?.length ?? 0);
        });
      }
    };
    // Every draft is published or removed before the first failure is thrown.
    const outcomes = await Promise.allSettled([drafting()]);
    outcomes.push(
      ...(await Promise.allSettled(drafts.map(([file, publish]) => this.#publish(file, publish)))),
    );
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }

  #publish(file: LocatedFile, publish: Publish): Promise<void> {
    return this.#orNoteProblem(async () => {
      await publish();
      this.#meter.add(0, 1);
      this.fetched.fileCount++;
      this.fetched.sizeBytes += file.sizeBytes;
    });
  }

  /** A failure that concerns only one file is noted, and the others go on. */
  async #orNoteProblem(step: () => Promise<void>): Promise<void> {
    try {
      await step();
    } catch (error) {
      if (!(error instanceof LocalFileError) && !isRpcError(error, 'unreadable', 'not-found')) throw error;
      this.#problems.fail(error.message);
    }
  }

  #contentOf(file: LocatedFile): AsyncIterable<Buffer> {
    return file.isKeyed ? this.#layout.encodeKeys(file, (set) => this.#bytesOf(set)) : this.#bytesOf(file);
  }

  async *#bytesOf(file: LocatedFile): AsyncGenerator<Buffer> {
    for await (const buffer of this.#download.read(file)) {
      this.#meter.add(buffer.length);
      yield buffer;
    }
  }
}

/** Counts the folder's files and bytes. It fails if there are none, unless the folder is the root. */
async function measure(cluster: Cluster, folder: string, { stale, signal }: ReadOptions): Promise<FileCount> {
  const total = { fileCount: 0, sizeBytes: 0 };
  let isFolder = folder === '';
  for await (const file of allFiles((after) =>
    cluster.call(listFiles, { name: folder, after, stale }, { signal }),
  )) {
    if (file.name === folder)
      throw new RpcError('not-found', `${quote(folder)} is a file, not a folder. Fetch it with get.`);
    isFolder = true;
    total.fileCount++;
    total.sizeBytes += file.sizeBytes;
  }
  if (isFolder) return total;
  throw new RpcError('not-found', `There is no folder ${quote(folder)} in SDFS. \`ls\` shows what there is.`);
}

function layoutOf(cluster: Cluster, root: ConfinedFolder, folder: string, options: GetFolderOptions): Layout {
  const { isForJob } = options;
  return {
    pathFor: ({ name, isKeyed = false }) => {
      const relativeName = name.slice(folderPrefix(folder).length);
      return root.pathFor(isForJob ? relativeName : localNameOf(relativeName, isKeyed));
    },
    attributesFor: ({ attributes, modifiedMs }) =>
      isForJob
        ? attributesForJob(attributes)
        : { mode: attributes?.mode, mtimeMs: attributes?.mtimeMs ?? modifiedMs },
    encodeKeys: (file, read) => encodeKeys(cluster, file, read, options),
  };
}

/** A file that cannot be fetched does not stop the others: it fails the call at the end. */
export async function getFolder(
  cluster: Cluster,
  prefix: string,
  path: string,
  options: GetFolderOptions = {},
): Promise<FileCount> {
  const { stale, signal, isForJob } = options;
  const folder = folderName(prefix);
  const total = await measure(cluster, folder, options);
  const root = new ConfinedFolder(path);
  const settings: FileSettings[] = [];
  const problems = new FileProblems(options);
  const download = new Download(cluster, options);
  const fetch = new FolderFetch(
    download,
    layoutOf(cluster, root, folder, options),
    new ProgressMeter(options, total.sizeBytes, total.fileCount),
    problems,
  );
  try {
    for await (const files of allPages((after) =>
      cluster.call(lookupFolder, { folder, after, stale }, { signal }),
    )) {
      await fetch.addAll(isForJob ? files.filter(({ isKeyed }) => !isKeyed) : files);
      settings.push(
        ...files.flatMap(
          (file) => settingsOf(file, file.name.slice(folderPrefix(folder).length), folder === '') ?? [],
        ),
      );
    }
    const settingsPath = root.pathFor(SETTINGS_FILE);
    // The settings of an earlier backup in this folder would be out of date.
    if (!isForJob && (settings.length > 0 || (folder === '' && existsSync(settingsPath)))) {
      const publish = await writeDraft(settingsPath, encodeBackupFile({ files: settings }), download.signal);
      await publish();
    }
  } finally {
    await download.close();
  }
  await root.syncNames();
  problems.throwIfAny('fetched', fetch.fetched.fileCount);
  return fetch.fetched;
}
