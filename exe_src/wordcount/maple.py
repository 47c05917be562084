#!/usr/bin/env python3
"""Word count's maple: prints each word with the count 1. It reads bytes, so any encoding passes through."""

import sys

for line in sys.stdin.buffer:
    sys.stdout.buffer.write(b"".join(word + b"\t1\n" for word in line.split()))
