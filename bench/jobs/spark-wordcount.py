"""Spark's DataFrame word count: spark-wordcount.py INPUT OUTPUT_FOLDER SEPARATOR

It splits at single spaces and keeps empty words, as wordcount.mjs does. No row passes through Python.
"""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

source, output, separator = sys.argv[1:]
spark = SparkSession.builder.appName("wordcount").getOrCreate()
(
    spark.read.text(source)
    .select(F.explode(F.split("value", " ")).alias("word"))
    .groupBy("word")
    .count()
    .orderBy("word")
    .select(F.concat_ws(separator, "word", "count"))
    .write.text(output)
)
spark.stop()
