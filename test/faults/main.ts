// `npm run test:faults`. It runs a round in new network, mount and process namespaces,
// so the kernel removes every link, rule, disk and process with them, however the round ends.

import { spawn, spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { FAULT_KINDS } from './faults.ts';

const PACKAGE_OF = { ip: 'iproute2', nft: 'nftables', nsenter: 'util-linux', mount: 'mount' };

function positiveNumber(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Give a whole number from 1 up.');
  return Number(text);
}

const program = new Command('npm run test:faults --')
  .description('Runs the binary as seven hosts under faults. It needs root.')
  .option('--seed <n>', 'chooses the faults and the load (default: at random)', positiveNumber)
  .option('--minutes <n>', 'go on for this long (default: each kind of fault once)', positiveNumber)
  .option('--rate <n>', 'file requests a second, at most', positiveNumber, 20)
  .addOption(new Option('--only <faults...>', 'leave out the other kinds').choices(FAULT_KINDS))
  .parse();
const { seed = randomInt(1, 1_000_000), minutes = 0, rate, only } = program.opts();

function mustRun(words: string[], advice: string): void {
  if (spawnSync(words[0], words.slice(1), { stdio: 'ignore' }).status !== 0)
    program.error(`error: ${advice}`, { exitCode: 2 });
}

mustRun(
  ['unshare', '--net', '--mount', '--pid', '--fork', '--mount-proc', 'true'],
  'The fault tests make namespaces and mount disks in them, so they need root (in a container, --privileged).',
);
for (const [name, debianPackage] of Object.entries(PACKAGE_OF))
  mustRun([name, '-V'], `The fault tests need ${name}. Install the package ${debianPackage}.`);

const root = join(import.meta.dirname, '../..');
if (!process.env.MAPLEJUICE_BINARY) {
  if (spawnSync(process.execPath, [join(root, 'build/binary.ts')], { stdio: 'inherit' }).status !== 0)
    process.exit(1);
  process.env.MAPLEJUICE_BINARY = join(root, 'build/out/maplejuice');
}

const dieWithParent = ['--pdeathsig', 'KILL'];
const namespaces = ['unshare', '--net', '--mount', '--pid', '--kill-child', '--mount-proc'];
// The first process of a namespace inherits the orphans of killed nodes. A shell reaps them, and Node would not.
const init = ['bash', '-c', '"$@"; exit', 'init'];
const round = [
  process.execPath,
  join(import.meta.dirname, 'round.ts'),
  JSON.stringify({ seed, minutes, rate, only }),
];
const child = spawn('setpriv', [...dieWithParent, ...namespaces, ...init, ...round], { stdio: 'inherit' });
const [status] = await once(child, 'exit');
process.exitCode = status ?? 1;
