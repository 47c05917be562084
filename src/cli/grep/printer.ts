// Prints what a search finds as it arrives: as grep's lines behind the node's address, or as one JSON object.

import { printable } from '../../base/index.ts';
import type { LogFinding } from '../../client/index.ts';
import { writeOutput } from '../output.ts';
import { formatJson } from '../terminal.ts';
import type { GrepFlags } from './options.ts';

export interface NodeTally {
  address: string;
  /** Matching lines. With an error, those that came before it. */
  count: number;
  error?: string;
}

export interface Printer {
  print(address: string, findings: LogFinding[]): Promise<void>;
  finish(nodes: NodeTally[], total: number): Promise<void>;
}

function formatFinding(address: string, finding: LogFinding, flags: GrepFlags): string | undefined {
  if (finding.kind === 'gap') return '--';
  if (finding.kind === 'count') {
    const { file, count } = finding;
    if (flags.filesWithMatches) return count > 0 ? `${address}:${file}` : undefined;
    if (flags.filesWithoutMatch) return count === 0 ? `${address}:${file}` : undefined;
    return flags.filename ? `${address}:${file}:${count}` : String(count);
  }
  const { kind, file, line, text } = finding;
  return flags.filename ? [address, file, line, text].join(kind === 'match' ? ':' : '-') : text;
}

export function textPrinter(flags: GrepFlags): Printer {
  return {
    print: async (address, findings) => {
      const lines = flags.quiet
        ? []
        : findings.flatMap((finding) => formatFinding(address, finding, flags) ?? []);
      if (lines.length > 0) await writeOutput(`${printable(lines.join('\n'))}\n`);
    },
    finish: () => Promise.resolve(),
  };
}

/** The object is written in pieces, since the matches need not fit in memory. */
export function jsonPrinter(): Printer {
  const opening = '{"matches":[';
  let isOpen = false;
  return {
    print: async (address, findings) => {
      const items = findings.flatMap((finding) => {
        if (finding.kind === 'gap' || finding.kind === 'count') return [];
        const { kind, ...place } = finding;
        return formatJson({ address, ...place, ...(kind === 'context' && { context: true }) });
      });
      if (items.length === 0) return;
      const lead = isOpen ? ',' : opening;
      isOpen = true;
      await writeOutput(lead + items.join(','));
    },
    finish: (nodes, total) =>
      writeOutput(`${isOpen ? '' : opening}],"nodes":${formatJson(nodes)},"total":${total}}\n`),
  };
}
