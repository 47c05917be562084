"""The Spark application of `run --engine spark`. Spark reads, shuffles and retries; maplejuice runs each task.

Data is an RDD of (place, block). A block is whole lines. A place is a tuple that sorts blocks into input order,
and the blocks of one piece of input differ only in its last number. halves.ts describes job.json.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from bisect import bisect_right
from collections import Counter
from functools import partial
from itertools import chain, groupby
from urllib.parse import unquote, urlsplit

from pyspark import SparkFiles, StorageLevel, TaskContext
from pyspark.sql import SparkSession

MIB = 1 << 20
BLOCK_BYTES = MIB // 4
MAX_WHOLE_FILE_BYTES = 16 * MIB
MAX_JUICE_BYTES = 128 * MIB
SAMPLES_PER_PIECE = 64
SAMPLE_BYTES = 256

# maplejuice drops this mark, and then takes nothing after it for the mark of a format.
BOM = b"\xef\xbb\xbf"
NOT_PLAIN_TEXT = re.compile(rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|BZh[1-9]1AY&SY|\xff\xfe|\xfe\xff")
FAILURE_MARK = "maplejuice-failure:"


def fail(**failure):
    """Spark hands the driver only the text of an executor's exception."""
    known = {name: value for name, value in failure.items() if value is not None}
    raise RuntimeError(FAILURE_MARK + json.dumps(known).encode().hex())


def run_task(job, half, piece, chunks):
    """Yields the task's blocks, and then its report in the place None."""
    root = os.path.abspath(SparkFiles.getRootDirectory())
    package = os.path.abspath(SparkFiles.get("package.tar.gz"))
    command = [os.path.abspath(SparkFiles.get(os.path.basename(job["executable"])))]
    command += [os.path.join(package, job["script"])] if "script" in job else []
    with tempfile.TemporaryDirectory(dir=root) as folder:
        source, output = os.path.join(folder, "input"), os.path.join(folder, "output")
        with open(source, "wb") as file:
            file.writelines(chunks)
        order = dict(half=half, name=piece["name"], input=source, output=output, tmp=folder, package=package)
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with subprocess.Popen(command + ["run", "--spark-task"], **pipes) as task:
            # The pipe stays open. If Spark kills this process, the task sees it close and ends its programs.
            task.stdin.write(json.dumps(order).encode() + b"\n")
            task.stdin.flush()
            report = json.loads(task.stdout.read() or "{}")
        if "counters" not in report:
            report.setdefault("error", f"maplejuice ended with status {task.returncode} on an executor.")
            name = f"{half['name']}-{TaskContext.get().partitionId() + 1}"
            attempts = TaskContext.get().attemptNumber() + 1
            fail(**{**report, "task": name, "attempts": attempts, "input": piece.get("extent")})
        with open(output, "rb") as file:
            for number, block in enumerate(iter(lambda: file.read(BLOCK_BYTES) + file.readline(), b"")):
                yield piece["place"] + (number,), block
            size = file.tell()
            samples = sample_keys(file, size, half["separator"]) if size else []
        yield None, dict(report, size=size, samples=samples)


def key_of(line, separator):
    return line.partition(separator.encode())[0] if separator else line


def sample_keys(file, size, separator):
    samples = []
    for index in range(SAMPLES_PER_PIECE):
        file.seek(size * index // SAMPLES_PER_PIECE)
        file.readline(BLOCK_BYTES if index else 0)
        samples.append((key_of(file.readline(SAMPLE_BYTES).rstrip(b"\n"), separator), size / SAMPLES_PER_PIECE))
    return samples


def choose_boundaries(reports, count):
    samples = sorted(sample for report in reports for sample in report["samples"])
    share = sum(weight for _, weight in samples) / count
    boundaries, passed = [], 0
    for key, weight in samples:
        if passed >= share * (len(boundaries) + 1) and len(boundaries) < count - 1:
            boundaries.append(key)
        passed += weight
    return boundaries


def cut_by_range(boundaries, separator, item):
    place, block = item
    range_of = lambda line: bisect_right(boundaries, key_of(line, separator))
    first = range_of(block[: block.index(b"\n")])
    if first == range_of(block[block.rfind(b"\n", 0, -1) + 1 : -1]):
        return [((first, place), block)]
    return [((index, place), b"\n".join(lines) + b"\n") for index, lines in groupby(block[:-1].split(b"\n"), range_of)]


def run_on_blocks(job, half, preamble, items):
    for _, group in groupby(items, lambda item: item[0][:-1]):
        place, block = next(group)
        piece = dict(name="the output of the phase before", place=(place,))
        yield from run_task(job, half, piece, chain([preamble, block], (block for _, block in group)))


def identity_of(uri):
    parts = urlsplit(uri)
    return parts.netloc, unquote(parts.path)


def run_on_files(job, half, files, rows):
    for uri, content in rows:
        for file in files[identity_of(uri)]:
            extent = dict(file=file["name"], start=0, end=file["size"])
            yield from run_task(job, half, dict(file, place=(file["index"], 0), extent=extent), [content])


def run_on_lines(job, half, files, rows):
    for (uri, start, length), group in groupby(rows, lambda row: row[:3]):
        lines = (row[3] + b"\n" for row in group)
        first = next(lines)
        listings = files[identity_of(uri)]
        if start == 0 and NOT_PLAIN_TEXT.match(first):
            fail(error=f"Spark cannot cut {listings[0]['name']}, which is not plain text. Add --no-split.")
        chunks = chain([BOM if start else b"", first], lines)
        chunks = list(chunks) if len(listings) > 1 else chunks
        for file in listings:
            extent = dict(file=file["name"], start=start, end=start + length)
            yield from run_task(job, half, dict(file, place=(file["index"], start), extent=extent), chunks)


class Driver:
    def __init__(self, spark, job, folder):
        self.spark, self.context, self.job, self.folder = spark, spark.sparkContext, job, folder
        self.counters, self.tasks = Counter(), Counter()

    def locate(self, uri):
        path = self.spark._jvm.org.apache.hadoop.fs.Path(uri)
        return path.getFileSystem(self.context._jsc.hadoopConfiguration()), path

    def walk(self, system, status, name):
        if not status.isDirectory():
            yield dict(name=name, size=status.getLen(), path=status.getPath())
            return
        children = {child.getPath().getName(): child for child in system.listStatus(status.getPath())}
        for child in sorted(children):
            if not child.startswith((".", "_")):
                yield from self.walk(system, children[child], f"{name.rstrip('/')}/{child}")

    def list_files(self):
        files = []
        for source in self.job["inputs"]:
            system, path = self.locate(source["uri"])
            if system.exists(path):
                files += self.walk(system, system.getFileStatus(path), source["name"])
                continue
            matches = [each for each in system.globStatus(path) or [] if each.getPath().getName()[0] not in "._"]
            if not matches:
                fail(error=f"Cannot read {source['name']}: no such file or directory.", isUsage=True)
            for match in matches:
                files += self.walk(system, match, match.getPath().toString())
        return [dict(file, index=index) for index, file in enumerate(files) if file["size"] > 0]

    def read(self, reader, files, columns, run):
        listings = {}
        for file in files:
            listings.setdefault(identity_of(file["path"].toUri().toString()), []).append({**file, "path": None})
        paths = {re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", file["path"].toString()) for file in files}
        frame = reader.load(sorted(paths))
        for skipped in listings.keys() - set(map(identity_of, frame.inputFiles())):
            fail(error=f"Spark does not read {listings[skipped][0]['name']}. Rename it.", isUsage=True)
        return frame.selectExpr("_metadata.file_path", *columns).rdd.mapPartitions(partial(run, listings))

    def read_whole(self, half, files):
        return self.read(self.spark.read.format("binaryFile"), files, ["content"], partial(run_on_files, self.job, half))

    def first_maple(self, half, files):
        whole_bytes = MAX_WHOLE_FILE_BYTES
        if "maples" in self.job:
            split_bytes = -(-sum(file["size"] for file in files) // self.job["maples"])
            self.spark.conf.set("spark.sql.files.maxPartitionBytes", split_bytes)
            whole_bytes = min(whole_bytes, split_bytes)
        is_whole = lambda file: self.job["readsWhole"] or file["size"] <= whole_bytes
        small, large = [file for file in files if is_whole(file)], [file for file in files if not is_whole(file)]
        outputs = [self.read_whole(half, small)] if small else []
        if large:
            reader = self.spark.read.format("text").options(**self.job["textOptions"])
            columns = ["_metadata.file_block_start", "_metadata.file_block_length", "cast(value as binary)"]
            outputs.append(self.read(reader, large, columns, partial(run_on_lines, self.job, half)))
        return self.context.union(outputs)

    def finish(self, phase, outputs):
        """Runs a phase. Returns its blocks and its tasks' reports."""
        outputs = outputs.persist(StorageLevel.DISK_ONLY)
        reports = outputs.filter(lambda item: item[0] is None).values().collect()
        self.tasks[phase] += len(reports)
        for report in reports:
            self.counters.update(dict(report["counters"]))
        return outputs.filter(lambda item: item[0] is not None), reports

    def shuffle(self, blocks, reports, stage):
        size = sum(report["size"] for report in reports)
        usual = max(1, min(size // MIB, self.context.defaultParallelism), size // MAX_JUICE_BYTES)
        boundaries = choose_boundaries(reports, stage.get("juices", usual))
        ranges = blocks.flatMap(partial(cut_by_range, boundaries, stage["maple"]["separator"]))
        return ranges.repartitionAndSortWithinPartitions(len(boundaries) + 1, lambda place: place[0])

    def run_stages(self, files):
        job, preamble, blocks = self.job, BOM, None
        if "header" in job:
            outputs = self.read_whole(job["header"], files[:1]).collect()
            preamble += b"".join(block for place, block in outputs if place is not None) or b"\n"
        for stage in job["stages"]:
            if blocks is None:
                outputs = self.first_maple(stage["maple"], files)
            else:
                outputs = blocks.mapPartitions(partial(run_on_blocks, job, stage["maple"], preamble))
            blocks, reports = self.finish("maples", outputs)
            if "juice" in stage:
                juicing = partial(run_on_blocks, job, stage["juice"], preamble)
                blocks, reports = self.finish("juices", self.shuffle(blocks, reports, stage).mapPartitions(juicing))
            elif stage is job["stages"][0]:
                # Spark packs files into partitions by size.
                blocks = blocks.sortByKey()
        return blocks.values(), sum(report["size"] for report in reports)

    def check_output(self, uri):
        system, path = self.locate(uri)
        if system.exists(path) and not (self.job["force"] and system.exists(self.locate(f"{uri}/_SUCCESS")[1])):
            fail(error=f"{uri} already exists. Choose another name; --force replaces only a job's result.", isUsage=True)

    def run(self):
        job = self.job
        if "output" in job:
            self.check_output(job["output"])
        files = self.list_files()
        package = os.path.join(self.folder, "package")
        # Spark keeps execute bits only in a compressed archive.
        self.context.addArchive(shutil.make_archive(package, "gztar", package))
        self.context.addFile(job["executable"])
        blocks, size = self.run_stages(files) if files else (self.context.emptyRDD(), 0)
        if "output" in job:
            rows = self.spark.createDataFrame(blocks.map(lambda block: (block[:-1],)), "lines binary")
            mode = "overwrite" if job["force"] else "error"
            rows.selectExpr("cast(lines as string)").write.mode(mode).text(job["output"])
        else:
            with open(os.path.join(self.folder, "result"), "wb") as result:
                result.writelines(blocks.toLocalIterator(prefetchPartitions=True))
        return dict(
            inputFiles=len(files),
            inputBytes=sum(file["size"] for file in files),
            outputBytes=size,
            maples=self.tasks["maples"],
            juices=self.tasks["juices"],
            spills=0,
            threads=self.context.defaultParallelism,
            counters=sorted(self.counters.items()),
        )


def main(folder):
    with open(os.path.join(folder, "job.json"), encoding="utf-8") as file:
        job = json.load(file)
    try:
        with SparkSession.builder.getOrCreate() as spark:
            spark.sparkContext.setLogLevel("WARN")
            outcome = dict(summary=Driver(spark, job, folder).run())
    except Exception as error:
        failure = re.search(FAILURE_MARK + r"([0-9a-f]+)", str(error))
        if failure is None:
            raise
        outcome = dict(failure=json.loads(bytes.fromhex(failure[1])))
    with open(os.path.join(folder, "outcome.json"), "w", encoding="utf-8") as file:
        json.dump(outcome, file)


if __name__ == "__main__":
    main(sys.argv[1])
