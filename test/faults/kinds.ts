// The faults that a round draws from, as methods of `Faults`. Every round also ends with `restartAll`.

export const KINDS = ['kill', 'pause', 'partition', 'loseDatagrams', 'fillDisks', 'rotBlocks', 'rotMetadata'];
