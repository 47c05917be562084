#!/usr/bin/env python3
"""Word count's juice: adds up the counts of each word. Its lines arrive sorted by word."""

import sys
from itertools import groupby
from operator import itemgetter

records = (line.split(b"\t", 1) for line in sys.stdin.buffer)
for word, group in groupby(records, key=itemgetter(0)):
    sys.stdout.buffer.write(b"%s\t%d\n" % (word, sum(int(count) for _, count in group)))
