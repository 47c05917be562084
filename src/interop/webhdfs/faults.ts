// Failures in WebHDFS's terms. Clients choose what to raise by the name of a Java exception.

import { OperationError, causeOf, quote } from '../../base/index.ts';
import { RpcError } from '../../net/index.ts';

/** The status and the Java package of each. fsspec reads the message only under these statuses. */
const EXCEPTIONS = {
  IllegalArgumentException: [400, 'java.lang'],
  UnsupportedOperationException: [400, 'java.lang'],
  SecurityException: [401, 'java.lang'],
  AccessControlException: [403, 'org.apache.hadoop.security'],
  FileAlreadyExistsException: [403, 'org.apache.hadoop.fs'],
  PathIsNotEmptyDirectoryException: [403, 'org.apache.hadoop.fs'],
  FileNotFoundException: [404, 'java.io'],
  IOException: [500, 'java.io'],
  RetriableException: [500, 'org.apache.hadoop.ipc'],
} as const;

type Exception = keyof typeof EXCEPTIONS;

const EXCEPTION_OF_CODE = new Map<string, Exception>([
  ['bad-name', 'IllegalArgumentException'],
  ['bad-request', 'IllegalArgumentException'],
  ['name-taken', 'FileAlreadyExistsException'],
  ['not-found', 'FileNotFoundException'],
  ['no-master', 'RetriableException'],
  ['not-member', 'RetriableException'],
]);

export class Fault extends OperationError {
  readonly exception: Exception;

  constructor(exception: Exception, message: string) {
    super(message);
    this.exception = exception;
  }
}

export function shown(name: string): string {
  return quote(`/${name}`);
}

/** Python's `hdfs` looks for the words "does not exist". */
export function missing(name: string): Fault {
  return new Fault('FileNotFoundException', `${shown(name)} does not exist.`);
}

export function taken(name: string): Fault {
  return new Fault('FileAlreadyExistsException', `${shown(name)} already exists.`);
}

export function answerFor(error: unknown): { status: number; body: object } {
  const known = error instanceof RpcError ? EXCEPTION_OF_CODE.get(error.code) : undefined;
  const exception = error instanceof Fault ? error.exception : (known ?? 'IOException');
  const [status, javaPackage] = EXCEPTIONS[exception];
  const message = error instanceof OperationError ? error.message : `${causeOf(error)}.`;
  return {
    status,
    body: { RemoteException: { exception, javaClassName: `${javaPackage}.${exception}`, message } },
  };
}
