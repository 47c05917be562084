// Errors whose message is written for the user: a sentence with the cause and what to do.

import { getSystemErrorMap } from 'node:util';

export const USAGE_STATUS = 2;
/** No node answers, or the cluster has no master. */
export const NO_CLUSTER_STATUS = 3;

/** The job or operation failed. */
export class OperationError extends Error {
  readonly exitStatus: number = 1;
}

/** The command line or the configuration is wrong. */
export class UsageError extends OperationError {
  override readonly exitStatus: number = USAGE_STATUS;
}

/** A port, address or folder is not available now. That is often a wrong setting, but at boot it may pass by itself. */
export class UnavailableError extends UsageError {}

/** A Raft log or its snapshot holds what a later release wrote. No restart mends that, so it counts as bad usage. */
export class NewerReleaseError extends UsageError {
  /** The code identifies it when it ends a thread, since a thread's error loses its class. */
  readonly code: string = 'newer-release';

  /** `finding` is a clause such as `The log has an entry of type "x"`. */
  constructor(finding: string) {
    super(
      `${finding}, which only a newer MapleJuice can read. Upgrade this node, and keep its data folder as it is.`,
    );
  }
}

export function errorCode(error: unknown): string | undefined {
  return error instanceof Error ? (error as NodeJS.ErrnoException).code : undefined;
}

export function isDiskFull(error: unknown): boolean {
  return ['ENOSPC', 'EDQUOT', 'EFBIG'].includes(errorCode(error) ?? '');
}

/** The cause alone, such as "permission denied", for a sentence that names the file itself. */
export function causeOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // A connection to a name with several addresses fails once for each.
  if (error instanceof AggregateError && errorCode(error)) return causeOf(error.errors[0]);
  const { errno, syscall, code, path } = error as NodeJS.ErrnoException;
  // Node puts U+FFFD for the bytes of an argument that are not UTF-8, and no file has the name that results.
  if (code === 'ENOENT' && path?.includes('\ufffd'))
    return 'its name is not UTF-8. Rename it, as with convmv -f latin1 -t utf8';
  if (code === 'ENOENT' && syscall === 'uv_cwd') return 'the working directory was likely removed';
  const description = syscall && errno ? getSystemErrorMap().get(errno)?.[1] : undefined;
  return description ?? error.message;
}
