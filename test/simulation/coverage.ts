// Counts each fault and rare path, so that a clean run says what it has been through.

/** Paths that the nodes' own logs tell of. */
const LOG_PATTERNS = {
  'founding put off': /^This node founds a cluster only when/,
  'master elected': /^This node was elected master/,
  'master stepped down': /^This node is no longer the master/,
  'mastership handed over': /to take over as master/,
  'vote taken away': /^Taking the vote/,
  'snapshot saved': /^Saved a snapshot/,
  'snapshot installed': /^Installed a snapshot/,
  'new epoch': /^Recovering as epoch/,
  'suspicion refuted': /has announced that it is alive/,
  'dead member removed': /^Removed the failed member/,
  'member left': /has left cluster/,
  'stopped by a full disk': /^Stopping after a fault/,
  'block refused by a full disk': /^This node refused a block/,
  'replica repaired': /^Repair copied/,
  'replica drained': /^Drain copied/,
  'surplus dropped': /^Dropped surplus/,
  'blocks joined': /^Compaction joined/,
  'join failed': /^Could not compact/,
  'corrupt replica found': /^Found corrupt/,
  'missing replica found': /^Found missing/,
  'unlisted replica found': /^Found replicas that the log did not list/,
  'replica set aside': /^Set aside/,
  'versions expired': /^Dropped from the trash as their time/,
  'versions over a lowered limit': /^Dropped from the trash to keep/,
  'versions over the memory limit': /^Dropped from the trash before their time, as the nodes' memory/,
  'versions dropped for room': /^Dropped from the trash before their time, to make room/,
  'silent upload ended': /silent upload/,
  'attempt adopted by a new master': /: adopted /,
  'input found lost': /ended on this node .*: its input is lost/,
  'attempt lost': /\) was lost on/,
  'attempt found no room': /\) was lost on .* is full/,
  'attempt failed': /\) failed on/,
  'backup attempt': /as a backup for a straggler/,
  'attempt made way': /It made way for/,
  'lost runs made again': /to make its lost runs again/,
  'juices restarted': /came out differently/,
};

const FAULTS = [
  ...['message lost', 'message overtaken', 'message repeated', 'connection reset'],
  ...['partition', 'one-way partition', 'cut links', 'master isolated', 'new master isolated'],
  ...[
    'crash',
    'power cut',
    'restart',
    'unsynced write dropped',
    'crash after a promise',
    'pause',
    'client killed',
  ],
  ...['clock drift', 'clock jump', 'slow disk', 'full disk', 'wiped disk', 'damaged block'],
  ...['shared config', 'first start in a partition', 'first node emptied, all down'],
  ...['wholly full node', 'small disks', 'local runs deleted', 'fetch of runs cut short'],
  ...['join', 'leave', 'change of master', 'majority lost', 'recover', 'unsafe recover'],
] as const;

const OUTCOMES = [
  ...['put', 'get', 'stale get', 'delete', 'rename', 'outcome unknown', 'uncommitted entry replaced'],
  ...['cp', 'copy outlived its original', 'version read', 'file restored', 'folder restored', 'purge'],
  ...['trash emptied', 'retention set', 'chosen version already gone', 'request repeated'],
  ...['writes around full nodes', 'short block acknowledged', 'disks full of trash'],
  ...['append to the journal', 'read across a join'],
  ...['job succeeded', 'job cancelled', 'job failed', 'shipped file read', 'room asked for a task'],
  ...['job refused', 'job failed with another', 'job waited for a name', 'job waited for --after'],
  ...['job passed a waiting one', 'tasks of two jobs at once', 'two jobs on one node'],
  ...['task of several slots', 'every slot held', 'stage freed'],
  ...['job resumed', 'juices reused', 'incremental work reused', 'kept work found lost', 'kept work cleared'],
  'checkpoint made',
] as const;

export type Path = keyof typeof LOG_PATTERNS | (typeof FAULTS)[number] | (typeof OUTCOMES)[number];

const logPatterns = Object.entries(LOG_PATTERNS) as [Path, RegExp][];
const counts = new Map<Path, { times: number; seeds: number }>(
  [...FAULTS, ...OUTCOMES, ...logPatterns.map(([path]) => path)].map((path) => [
    path,
    { times: 0, seeds: 0 },
  ]),
);
const reachedInSeed = new Set<Path>();

export function count(path: Path) {
  counts.get(path)!.times++;
  reachedInSeed.add(path);
}

export function countLogLine(message: string) {
  for (const [path, pattern] of logPatterns) if (pattern.test(message)) count(path);
}

export function countSeed() {
  for (const path of reachedInSeed) counts.get(path)!.seeds++;
  reachedInSeed.clear();
}

export function coverageTable() {
  const row = (...[path, times, seeds]: unknown[]) =>
    `${`${path}`.padEnd(32)}${`${times}`.padStart(10)}${`${seeds}`.padStart(8)}`;
  return [
    row('Reached', 'times', 'seeds'),
    ...[...counts].map(([path, { times, seeds }]) => row(path, times, seeds)),
  ].join('\n');
}
