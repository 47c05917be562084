// What the dashboard's page is sent. Both ends come in one binary, so these shapes may change with any release.

import type { ClusterEvent, ClusterStatus, ListedMember, Vitals } from '../client/cluster-methods.ts';
import type { JobHeading, JobView, TaskView } from '../jobs/methods.ts';
import type { Space } from '../sdfs/blocks/methods.ts';
import type {
  FileCount,
  Health,
  KeptVersion,
  ListedFile,
  TrashEntry,
  TreeEntry,
  VersionInfo,
} from '../sdfs/methods.ts';
import type { Counters } from '../workers/task.ts';

export type { ClusterEvent } from '../client/cluster-methods.ts';
export type { AttemptLog } from '../client/jobs/wait.ts';
export type { AttemptView, JobHeading, PhaseProgress, TaskView } from '../jobs/methods.ts';
export type { RemovalInfo, TrashEntry, TreeEntry, VersionInfo } from '../sdfs/methods.ts';

/** The header of every page shows this. */
export interface NodeView {
  address: string;
  version: string;
  /** Why the node is not ready, if it is not. */
  trouble?: string;
}

/** `vitals` and `space` are absent while the member does not answer. */
export interface MemberView extends ListedMember {
  vitals?: Vitals;
  space?: Space;
}

export interface ClusterView extends Pick<ClusterStatus, 'master' | 'survivableFailures'> {
  members: MemberView[];
  health: Health;
  runningJobIds: string[];
  queuedJobCount: number;
  /** Newest first. */
  events: ClusterEvent[];
}

export interface JobsView {
  /** The time by the node's clock, which may differ from the browser's. */
  nowMs: number;
  /** The running ones have their progress while there is a master. None has its command line. */
  jobs: JobHeading[];
}

export interface FailureView {
  task: string;
  attempt: number;
  node: string;
  input?: { file: string; start: number; end: number };
  line?: { number: number; text: string };
  stderr: string;
}

export interface JobPageView extends Omit<JobView, 'failed' | 'result'> {
  nowMs: number;
  tasks: TaskView[];
  omittedTasks: number;
  counters: Counters;
  failure?: FailureView;
}

export interface Listing<Entry> {
  name: string;
  entries: Entry[];
  /** Where the next page starts. */
  next?: string;
}

export interface FolderView extends Listing<TreeEntry> {
  kind: 'folder';
  hasTrash: boolean;
}

export interface TrashView extends Listing<TrashEntry> {
  kind: 'trash';
  /** The count and size of the old versions in this folder and all below it. */
  total: FileCount;
  /** Whether the folder has files outside the trash too. */
  hasFiles: boolean;
}

export interface FileView extends ListedFile {
  kind: 'file';
  /** Newest first, so the current one leads. */
  versions: VersionInfo[];
  blockCount: number;
  /** Only the first blocks of a large file are listed. */
  blocks: { sizeBytes: number; holders: { address: string; isLive: boolean }[] }[];
}

/** A name that has only old versions. */
export interface DeletedView {
  kind: 'deleted';
  /** Newest first, and never empty. */
  versions: KeptVersion[];
}

export type NameView = FolderView | TrashView | FileView | DeletedView;

export interface Preview {
  /** It is null if the file is not text. */
  text: string | null;
  isWhole: boolean;
}

export interface LogLine {
  node: string;
  file: string;
  line: number;
  text: string;
}

export interface LogSearchView {
  /** The newest matches, newest first. */
  lines: LogLine[];
  nodes: { address: string; count: number; error?: string }[];
}
