#!/usr/bin/awk -f
# Word count's juice: adds up the counts of each word. Its lines arrive sorted by word.
# Adding "" makes awk compare words as text, so that 1 and 1.0 stay apart.
BEGIN { FS = "\t"; word = "" }
$1 != word {
  if (NR > 1) printf "%s\t%.0f\n", word, total
  word = $1 ""
  total = 0
}
{ total += $2 }
END { if (NR > 0) printf "%s\t%.0f\n", word, total }
