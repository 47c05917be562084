// The state machine of a partition: its share of the graph, and its part in the transactions that are under way.

import { NewerReleaseError, quote } from '../base/index.ts';
import { freeBuffer } from '../net/buffers.ts';
import type { Restoration, StateMachine } from '../raft/types.ts';
import type {
  Change,
  Command,
  Decision,
  Outcome,
  PartitionIdentity,
  Prepared,
  Refusal,
  RequestId,
} from './changes.ts';
import { packIds, partitionOf, unpackIds } from './ids.ts';
import { Subgraph, type Share } from './subgraph.ts';

/** The first chunk of a snapshot. The others are packed pairs of ids. */
interface SnapshotHead {
  identity: string;
  identities: [number, string][];
  prepared: Prepared[];
  decisions: Decision[];
  receipts: SavedOutcomes;
}

function readHead(chunk: string): SnapshotHead {
  const { identity, identities, prepared, decisions, receipts, ...others } = JSON.parse(
    chunk,
  ) as SnapshotHead;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) throw new NewerReleaseError(`The snapshot has a field ${quote(unknown)}`);
  return { identity, identities, prepared, decisions, receipts };
}

function addPacked(graph: Subgraph, packed: string): number {
  const pairs = unpackIds(packed);
  const newCount = graph.addPairs(pairs);
  freeBuffer(pairs);
  return newCount;
}

export class PartitionState implements StateMachine<Command, Outcome> {
  readonly share: Share;
  identity = '';
  /** The identities of the partitions that this one has shared a transaction with. */
  identities = new Map<number, string>();
  /** Changes that this partition has promised to make if their coordinator says so. */
  prepared = new Map<string, Prepared>();
  /** Transactions that this partition has committed, until every participant is known to have done so too. */
  decisions = new Map<string, Decision>();
  outcomes = new RequestOutcomes();
  graph: Subgraph;

  constructor(share: Share) {
    this.share = share;
    this.graph = new Subgraph(share);
  }

  /** Why this partition cannot make the change, in a transaction among `partitions`. */
  refusalOf(change: Change, partitions: number[]): Refusal | undefined {
    if (change.kind === 'add-pairs') return undefined;
    const { graph } = this;
    const a = BigInt(change.a);
    const isMissing = (id: bigint): boolean => graph.owns(id) && !graph.hasNode(id);
    if (change.kind === 'add-node') return graph.hasNode(a) ? { kind: 'exists' } : undefined;
    if (!('b' in change))
      return isMissing(a) ? { kind: 'no-node', id: change.a } : this.#spread(a, partitions);
    const b = BigInt(change.b);
    if (change.kind === 'remove-edge') return graph.hasEdge(a, b) ? undefined : { kind: 'no-edge' };
    if (isMissing(a) || isMissing(b)) return { kind: 'no-node', id: isMissing(a) ? change.a : change.b };
    return graph.hasEdge(a, b) ? { kind: 'exists' } : undefined;
  }

  /** The leader has checked each change under its locks, so none is checked here. */
  apply(command: Command): Outcome {
    switch (command.type) {
      case 'commit':
        return this.outcomes.outcomeOf(command.ticket) ?? this.#commit(command);
      case 'refuse':
        return (
          this.outcomes.outcomeOf(command.ticket) ?? this.outcomes.record(command.ticket, command.refusal)
        );
      case 'prepare': {
        const { id, coordinator, change } = command;
        this.#recordIdentity(coordinator);
        this.prepared.set(id, { id, coordinator, change });
        break;
      }
      case 'finish':
        for (const id of command.committed) {
          const prepared = this.prepared.get(id);
          if (prepared) this.#applyChange(prepared.change);
          this.prepared.delete(id);
        }
        for (const id of command.aborted) this.prepared.delete(id);
        break;
      case 'forget':
        for (const id of command.ids) this.decisions.delete(id);
        break;
      case 'found':
        this.identity = command.identity;
        break;
      default:
        throw new NewerReleaseError(
          `The log has an entry of type ${quote((command satisfies never as Command).type)}`,
        );
    }
    return { kind: 'done' };
  }

  snapshot(): Iterable<string> {
    const head = JSON.stringify({
      identity: this.identity,
      identities: [...this.identities],
      prepared: [...this.prepared.values()],
      decisions: [...this.decisions.values()],
      receipts: this.outcomes.save(),
    } satisfies SnapshotHead);
    const chunks = this.graph.snapshot();
    return (function* (): Generator<string> {
      yield head;
      for (const pairs of chunks) yield packIds(pairs);
    })();
  }

  startRestore(): Restoration {
    const graph = new Subgraph(this.share);
    let head: SnapshotHead | undefined;
    return {
      add: (chunk) => {
        if (head) addPacked(graph, chunk);
        else head = readHead(chunk);
      },
      finish: () => {
        const { identity, identities, prepared, decisions, receipts } = head!;
        this.identity = identity;
        this.identities = new Map(identities);
        this.prepared = new Map(prepared.map((each) => [each.id, each]));
        this.decisions = new Map(decisions.map((each) => [each.id, each]));
        this.outcomes = new RequestOutcomes(receipts);
        this.graph = graph;
      },
    };
  }

  #commit({ ticket, change, decision }: Extract<Command, { type: 'commit' }>): Outcome {
    if (decision) this.decisions.set(decision.id, decision);
    for (const participant of decision?.participants ?? []) this.#recordIdentity(participant);
    return this.outcomes.record(ticket, this.#applyChange(change));
  }

  #recordIdentity({ partition, identity }: PartitionIdentity): void {
    this.identities.set(partition, identity);
  }

  #applyChange(change: Change): Outcome {
    const { graph } = this;
    switch (change.kind) {
      case 'add-pairs':
        return { kind: 'done', newEdgeCount: addPacked(graph, change.pairs) };
      case 'add-node':
        graph.addNode(BigInt(change.a));
        break;
      case 'remove-node':
        graph.removeNode(BigInt(change.a));
        break;
      case 'add-edge':
        graph.addEdge(BigInt(change.a), BigInt(change.b));
        break;
      case 'remove-edge':
        graph.removeEdge(BigInt(change.a), BigInt(change.b));
        break;
      default:
        throw new NewerReleaseError(
          `The log has a change of kind ${quote((change satisfies never as Change).kind)}`,
        );
    }
    return { kind: 'done' };
  }

  #spread(id: bigint, asked: number[]): Refusal | undefined {
    const { partitionCount } = this.share;
    if (asked.length === partitionCount || !this.graph.owns(id)) return undefined;
    const partitions = new Set(asked);
    for (const neighbor of this.graph.neighborsOf(id)) {
      if (partitions.add(partitionOf(neighbor, partitionCount)).size === partitionCount) break;
    }
    return partitions.size > asked.length ? { kind: 'spreads', partitions: [...partitions] } : undefined;
  }
}

/** A session is one run of one server. Past this many, the one that has been idle longest is forgotten. */
const MAX_SESSIONS = 4096;

interface Session {
  floor: number;
  outcomes: Map<number, Outcome>;
}

type SavedOutcomes = [session: string, floor: number, outcomes: [number, Outcome][]][];

/**
 * The outcomes of requests that may be sent again. Each server numbers its requests and says which are over, so
 * an outcome is kept exactly as long as it is needed, whatever the rate.
 */
export class RequestOutcomes {
  readonly #sessions = new Map<string, Session>();

  constructor(saved: SavedOutcomes = []) {
    for (const [name, floor, outcomes] of saved)
      this.#sessions.set(name, { floor, outcomes: new Map(outcomes) });
  }

  save(): SavedOutcomes {
    return [...this.#sessions].map(([name, { floor, outcomes }]) => [name, floor, [...outcomes]]);
  }

  outcomeOf({ session: name, number }: RequestId): Outcome | undefined {
    const session = this.#sessions.get(name);
    return session && (number < session.floor ? { kind: 'abandoned' } : session.outcomes.get(number));
  }

  record({ session: name, number, floor }: RequestId, outcome: Outcome): Outcome {
    const session = this.#sessions.get(name) ?? { floor, outcomes: new Map<number, Outcome>() };
    this.#sessions.delete(name);
    this.#sessions.set(name, session);
    if (this.#sessions.size > MAX_SESSIONS) this.#sessions.delete(this.#sessions.keys().next().value!);
    session.floor = Math.max(session.floor, floor);
    // The numbers are nearly in order. An old outcome that this loop misses is dropped by a later call.
    for (const old of session.outcomes.keys()) {
      if (old >= session.floor) break;
      session.outcomes.delete(old);
    }
    session.outcomes.set(number, outcome);
    return outcome;
  }
}
