// What the dashboard's page is sent. Both ends come in one binary, so these shapes may change with any release.

import type { ClusterEvent, ClusterStatus, ListedMember, Vitals } from '../client/index.ts';
import type { JobHeading, JobView, TaskView } from '../jobs/index.ts';
import type {
  FileCount,
  Health,
  KeptVersion,
  ListedFile,
  Space,
  TrashEntry,
  TreeEntry,
  VersionInfo,
} from '../sdfs/index.ts';
import type { Counters } from '../workers/index.ts';

export type { AttemptLog, ClusterEvent } from '../client/index.ts';
export type { AttemptView, JobHeading, PhaseProgress, TaskView } from '../jobs/index.ts';
export type { RemovalInfo, TrashEntry, TreeEntry, VersionInfo } from '../sdfs/index.ts';

/** For the frame around every page. */
export interface NodeView {
  address: string;
  version: string;
  /** Why the node is not ready, if it is not. */
  trouble?: string;
}

/** `vitals` and `space` are absent while it does not answer. */
export interface MemberView extends ListedMember {
  vitals?: Vitals;
  space?: Space;
}

export interface ClusterView extends Pick<ClusterStatus, 'master' | 'survivableFailures'> {
  members: MemberView[];
  health: Health;
  unfinishedJobs: JobHeading[];
  /** Newest first. */
  events: ClusterEvent[];
}

export interface JobsView {
  /** By the node's clock, which need not be the browser's. */
  nowMs: number;
  jobs: JobHeading[];
  /** Of the running job. */
  progress?: JobView['progress'];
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
  /** Of the old versions at any depth. */
  total: FileCount;
  /** Whether the folder has files outside the trash too. */
  hasFiles: boolean;
}

export interface FileView extends ListedFile {
  kind: 'file';
  /** Newest first, so the current one leads. */
  versions: VersionInfo[];
  blockCount: number;
  /** The first of them. */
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
  /** Null if the bytes are no text. */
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
