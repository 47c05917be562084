// Joins the log's word on who belongs with gossip's word on who is alive, and keeps gossip told of the first.

import type { Gossip, Identity, Member } from '../membership/index.ts';
import type { Roster, RosterEntry } from './cluster-state.ts';

/** How long `ml` still shows a node that has left. */
const LEFT_LISTED_MS = 10 * 60_000;

export interface ClusterMember extends RosterEntry, Pick<Member, 'state' | 'sinceMs'> {}

export class MemberView {
  readonly #roster: Roster;
  readonly #gossip: Gossip;
  readonly #removed = new Map<string, { entry: RosterEntry; atMs: number }>();
  /** The latest that any source has given. The log's own messages must find a node that the log has wrong. */
  readonly #addresses = new Map<string, string>();
  #seenEntries: readonly RosterEntry[] = [];
  #members: ClusterMember[] | undefined;

  constructor(roster: Roster, gossip: Gossip) {
    this.#roster = roster;
    this.#gossip = gossip;
  }

  /** The log's members, in order of admission. The array is the same one until something changes. */
  members(): readonly ClusterMember[] {
    if (this.#roster.entries !== this.#seenEntries) this.#followRoster();
    return (this.#members ??= this.#withStates(this.#seenEntries));
  }

  get(id: string): ClusterMember | undefined {
    return this.members().find((member) => member.id === id);
  }

  /** For people: with those that have just left, and without the dead whose address a later member has. */
  listed(): ClusterMember[] {
    const members = this.members();
    const removed = this.#withStates([...this.#removed.values()].map(({ entry }) => entry));
    const all = [
      ...members,
      ...removed.map((member) => ({ ...member, state: 'left' as const, isLeaving: false })),
    ];
    const isGone = ({ state }: ClusterMember): boolean => state === 'failed' || state === 'left';
    const isReplaced = (member: ClusterMember): boolean =>
      isGone(member) &&
      all.some(
        (other) => other.address === member.address && (!isGone(other) || other.number > member.number),
      );
    return all.filter((member) => !isReplaced(member)).sort((one, other) => one.number - other.number);
  }

  addressOf(id: string): string | undefined {
    return this.#addresses.get(id);
  }

  heardAt({ id, address }: Pick<Identity, 'id' | 'address'>): void {
    this.#addresses.set(id, address);
  }

  gossipChanged(member: Member): void {
    this.heardAt(member);
    this.#members = undefined;
  }

  forgetThoseLongGone(): void {
    for (const [id, { atMs }] of this.#removed) if (Date.now() - atMs > LEFT_LISTED_MS) this.#forget(id);
  }

  #forget(id: string): void {
    this.#removed.delete(id);
    this.#addresses.delete(id);
    this.#gossip.forget(id);
  }

  #followRoster(): void {
    const before = this.#seenEntries;
    this.#seenEntries = this.#roster.entries;
    this.#members = undefined;
    for (const entry of this.#seenEntries.filter((each) => !before.includes(each))) {
      this.#removed.delete(entry.id);
      if (!this.#addresses.has(entry.id)) this.heardAt(entry);
      this.#gossip.introduce(entry);
    }
    for (const entry of before.filter(({ id }) => !this.#roster.get(id))) {
      if (entry.isLeaving) this.#removed.set(entry.id, { entry, atMs: Date.now() });
      else this.#forget(entry.id);
    }
  }

  #withStates(entries: readonly RosterEntry[]): ClusterMember[] {
    const rumours = new Map(this.#gossip.members().map((member) => [member.id, member]));
    return entries.map((entry) => {
      const { address = entry.address, state = 'alive', sinceMs = Date.now() } = rumours.get(entry.id) ?? {};
      return { ...entry, address, state, sinceMs };
    });
  }
}
