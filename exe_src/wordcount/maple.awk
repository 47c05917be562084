#!/usr/bin/awk -f
# Word count's maple: prints each word with the count 1. Its words are awk's fields, split at spaces and TABs.
{ for (i = 1; i <= NF; i++) print $i "\t1" }
