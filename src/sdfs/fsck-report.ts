// Adds up the pages of an fsck into one report.

import type { Damage, FsckPage } from './methods.ts';

function addDamage(total: Damage, more: Damage): void {
  total.missing += more.missing;
  total.corrupt += more.corrupt;
  total.underReplicated += more.underReplicated;
}

export type FsckReport = Omit<FsckPage, 'next'>;

export function emptyFsckReport(): FsckReport {
  const checked = { blockCount: 0, sizeBytes: 0 };
  return { missing: 0, corrupt: 0, underReplicated: 0, damagedFiles: [], checked, silentAddresses: [] };
}

/** The parts of one file come one after another, and share an entry. */
export function addDamagedFile(report: FsckReport, file: Damage & { name: string }): void {
  addDamage(report, file);
  const previous = report.damagedFiles.at(-1);
  if (previous?.name === file.name) addDamage(previous, file);
  else report.damagedFiles.push(file);
}

/** For example `runFsck((from) => cluster.call(fsckPage, { from }))`. */
export async function runFsck(
  fetchPage: (from: FsckPage['next']) => Promise<FsckPage>,
  onProgress?: (soFar: FsckReport) => void,
): Promise<FsckReport> {
  const report = emptyFsckReport();
  let from: FsckPage['next'];
  do {
    const page = await fetchPage(from);
    for (const file of page.damagedFiles) addDamagedFile(report, file);
    report.checked.blockCount += page.checked.blockCount;
    report.checked.sizeBytes += page.checked.sizeBytes;
    report.silentAddresses = [...new Set([...report.silentAddresses, ...page.silentAddresses])];
    onProgress?.(report);
    from = page.next;
  } while (from);
  return report;
}
