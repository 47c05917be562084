// Two-phase commit, as the other partitions of a change see it. A prepared change keeps its lock, through crashes
// and elections, until its coordinator's decision is known. No time-out releases it.

import { isRpcError } from '../../net/index.ts';
import type { Prepared } from '../changes.ts';
import { inquire, type RequestOf, type Verdicts, type Vote, type finish, type prepare } from '../methods.ts';
import { Claim } from './locks.ts';
import { lostData, type Reign } from './reign.ts';

function claimFor({ change }: Pick<Prepared, 'change'>): Claim {
  const claim = Claim.on(change);
  claim.isPrepared = true;
  return claim;
}

export class Participant {
  readonly #reign: Reign;
  /** By transaction, from just before its prepare is proposed. */
  readonly #claims = new Map<string, Claim>();
  #preparedAtLastSweep: Set<string>;
  /** Coordinators that have yet to answer. */
  readonly #asked = new Set<number>();

  constructor(reign: Reign) {
    this.#reign = reign;
    this.#preparedAtLastSweep = new Set(reign.state.prepared.keys());
    for (const prepared of reign.state.prepared.values()) {
      const claim = claimFor(prepared);
      this.#claims.set(prepared.id, claim);
      // They were held together before, so none waits.
      void reign.locks.acquire(claim);
    }
  }

  async prepare(request: RequestOf<typeof prepare>): Promise<Vote> {
    const reign = this.#reign;
    const { id, coordinator, change, partitions } = request;
    reign.checkIdentity(request.identity);
    if ((reign.state.identities.get(coordinator.partition) ?? coordinator.identity) !== coordinator.identity)
      throw lostData(coordinator.partition);
    const claim = claimFor(request);
    try {
      await reign.lock(claim);
      const refusal = reign.state.refusalOf(change, partitions);
      if (refusal) return await reign.confirmed(refusal);
      reign.log.checkRoom();
      this.#claims.set(id, claim);
      await reign.propose({ type: 'prepare', id, coordinator, change });
      return { kind: 'prepared', identity: reign.state.identity };
    } finally {
      if (!reign.state.prepared.has(id)) this.#release(id, claim);
    }
  }

  /** The coordinator forgets its decision after this answer, so it must be true of the log. */
  async finish(request: RequestOf<typeof finish>): Promise<null> {
    this.#reign.checkIdentity(request.identity);
    await this.#carryOut(request);
    return null;
  }

  /** Waits for the changes that are prepared now and matter to a read: some may be acknowledged already. */
  async settle(matters: (claim: Claim) => boolean): Promise<void> {
    for (const claim of [...this.#claims.values()].filter(matters)) await this.#reign.locks.waitFor(claim);
  }

  /** Asks about the transactions that have waited since the last sweep. */
  sweep(): void {
    const { prepared } = this.#reign.state;
    const late = [...this.#preparedAtLastSweep].flatMap((id) => prepared.get(id) ?? []);
    this.#preparedAtLastSweep = new Set(prepared.keys());
    for (const [partition, some] of Map.groupBy(late, ({ coordinator }) => coordinator.partition)) {
      if (!this.#asked.has(partition)) void this.#ask(partition, some);
    }
  }

  async #ask(partition: number, late: Prepared[]): Promise<void> {
    const ids = late.map(({ id }) => id);
    const request = { ids, identity: this.#reign.state.identities.get(partition) };
    this.#asked.add(partition);
    try {
      const verdicts = await this.#reign.linkTo(partition).callOnce(inquire, request);
      this.#markStranded(ids, undefined);
      await this.#carryOut(verdicts);
    } catch (error) {
      const isDown = isRpcError(error, 'unavailable', 'disk-full');
      this.#markStranded(
        ids,
        isDown ? `A change to these nodes is not finished. ${error.message}` : undefined,
      );
    }
    this.#asked.delete(partition);
  }

  #markStranded(ids: string[], because: string | undefined): void {
    for (const claim of ids.flatMap((id) => this.#claims.get(id) ?? [])) claim.strandedBecause = because;
  }

  async #carryOut(verdicts: Verdicts): Promise<void> {
    const reign = this.#reign;
    const isPrepared = (id: string): boolean => reign.state.prepared.has(id);
    const committed = verdicts.committed.filter(isPrepared);
    const aborted = verdicts.aborted.filter(isPrepared);
    if (committed.length + aborted.length === 0) return reign.confirmed(undefined);
    await reign.propose({ type: 'finish', committed, aborted });
    for (const id of [...committed, ...aborted]) this.#release(id, this.#claims.get(id));
  }

  #release(id: string, claim: Claim | undefined): void {
    this.#claims.delete(id);
    if (claim) this.#reign.locks.release(claim);
  }
}
