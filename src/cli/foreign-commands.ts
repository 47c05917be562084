// Points from the file commands of a shell or of Hadoop to the ones that do their work here.

import { UsageError, printable } from '../base/index.ts';
import { COMMAND_AREAS } from './program.ts';

/** `program` is what goes before a command: nothing at a console. */
type Advice = (program: string) => string;

function use(purpose: string, usage: string): Advice {
  return (program) => `To ${purpose}, use: ${program}${usage}`;
}

/** A console has no pipes, so the whole command line is given there too. */
function pipeTo(filter: string): Advice {
  return (program) =>
    `Pass the output of cat to it${program ? '' : ', from a shell'}: maplejuice cat NAME | ${filter}`;
}

const DELETE = use('delete files', 'delete NAME...');
const DELETE_FOLDER = use('delete a folder and all that is in it', 'deletedir PREFIX');
const PUT_FOLDER = use('store a folder', 'putdir DIR PREFIX');
const GET_FOLDER = use('fetch a folder', 'getdir PREFIX DIR');

const ADVICE: [names: string, advice: Advice][] = [
  ['rm del remove unlink erase', (program) => `${DELETE(program)}\n${DELETE_FOLDER(program)}`],
  ['rmdir rmr rd deltree', DELETE_FOLDER],
  ['mv move ren', use('move or rename a file or a folder', 'rename OLD NEW')],
  ['copy distcp', use('copy within the cluster', 'cp FROM TO')],
  ['list dir ll lsr find tree stat', use('list files', 'ls [NAME]')],
  ['undelete undo unrm untrash revert', use('undo a deletion or an overwrite', 'restore NAME')],
  ['expunge purge', use('empty the trash', 'trash --empty')],
  ['history', use("list a file's versions", 'versions NAME')],
  ['count usage', use('see the space that files take', 'du [NAME]')],
  ['df', use('see the free space', 'status')],
  ['config set', use("see or change the cluster's settings", 'settings')],
  ['upload copyfromlocal movefromlocal', use('store a local file', 'put LOCAL NAME')],
  ['download fetch copytolocal', use('fetch a file', 'get NAME LOCAL')],
  ['sync rsync', (program) => `${PUT_FOLDER(program)}\n${GET_FOLDER(program)}`],
  ['appendtofile', use('add to the end of a file', 'append LOCAL NAME')],
  ['touch touchz', use('make an empty file', 'put /dev/null NAME')],
  ['type text read', use('print a file', 'cat NAME...')],
  ['kill', use('stop a job', 'cancel ID')],
  ['ps', use('list the jobs', 'jobs')],
  ['mkdir md', (program) => `A folder exists as soon as it holds a file: ${program}put LOCAL FOLDER/`],
  [
    'cd pwd',
    (program) => `There is no current folder. Write each name in full, as in: ${program}ls books/2026`,
  ],
  ...['head', 'tail', 'less', 'more', 'wc'].map((name): [string, Advice] => [name, pipeTo(name)]),
];

/** A shell's command takes `-r` for a folder. Here, folders have commands of their own. */
const RECURSIVE_ADVICE = new Map([
  ['rm', DELETE_FOLDER],
  ['delete', DELETE_FOLDER],
  ['put', PUT_FOLDER],
  ['get', GET_FOLDER],
]);

function isRecursive(words: string[]): boolean {
  const options = words.includes('--') ? words.slice(0, words.indexOf('--')) : words;
  return options.some((word) => /^(-[fiv]*[rR][fiv]*|--recursive)$/.test(word));
}

/** `args` are the words after `maplejuice`. A command for which there is no advice is left to the parser. */
export function refuseForeignCommand(args: string[], isAtConsole: boolean): void {
  const [typed = '', ...rest] = args[0] === 'help' ? args.slice(1) : args;
  // Hadoop writes `-rm` and `-copyFromLocal`.
  const name = typed.replace(/^-(?=\w)/, '').toLowerCase();
  const isKnown = COMMAND_AREAS.some(({ entries }) => entries.some((entry) => entry.name === typed));
  const forFolders = isRecursive(rest) ? RECURSIVE_ADVICE.get(name) : undefined;
  const advice =
    forFolders ?? (isKnown ? undefined : ADVICE.find(([names]) => names.split(' ').includes(name))?.[1]);
  if (advice === undefined) return;
  const cause = isKnown ? `${typed} has no -r.` : `unknown command '${printable(typed)}'.`;
  throw new UsageError(`${cause} ${advice(isAtConsole ? '' : 'maplejuice ')}`);
}
