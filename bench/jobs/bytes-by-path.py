#!/usr/bin/env python3
"""Prints each request's path and size. It notes its input's name in the file MAPPED, to show what a job has read."""

import os
import sys

with open(os.environ["MAPPED"], "a") as mapped:
    print(os.environ["MAPLEJUICE_INPUT"], file=mapped)

for line in sys.stdin:
    try:
        time, method, path, status, size = line.split()
        sys.stdout.write(f"{path}\t{int(size)}\n")
    except ValueError:
        raise
