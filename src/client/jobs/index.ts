// Runs jobs on a cluster: submits them, follows them, and fetches what they leave.

export { Mirror } from './mirror.ts';
export { followJob } from './follow.ts';
export { readLogs, type AttemptLog } from './logs.ts';
export { fetchResult } from './result.ts';
export { submit, type JobDraft, type LocalInput } from './submit.ts';
