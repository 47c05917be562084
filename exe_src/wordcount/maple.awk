#!/usr/bin/awk -f
# Word count's maple: prints each word with the count 1.
{ for (i = 1; i <= NF; i++) print $i "\t1" }
