// Among a job's paths, `sdfs:NAME` is a name on the cluster. Any other is local.

const MARK = 'sdfs:';

export function isSdfsName(path: string): boolean {
  return path.startsWith(MARK);
}

export function withSdfsMark(name: string): string {
  return MARK + name;
}

export function withoutSdfsMark(path: string): string {
  return isSdfsName(path) ? path.slice(MARK.length) : path;
}
