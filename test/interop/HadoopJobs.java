// Runs jobs in Hadoop's own local runner, which comes with Spark. Its streaming jar does not, so the mapper here
// stands in for `-mapper cat`. Splitting, partitioning, sorting, aggregating and writing are Hadoop's.
// Each argument is a job: NAME=VALUE properties, one on a line.

import java.io.IOException;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.*;

public class HadoopJobs {
  public static class Cat extends MapReduceBase implements Mapper<LongWritable, Text, Text, Text> {
    private JobConf job;

    @Override
    public void configure(JobConf job) {
      this.job = job;
    }

    @Override
    public void map(LongWritable offset, Text line, OutputCollector<Text, Text> output, Reporter reporter)
        throws IOException {
      int tab = line.find("\t");
      if (!job.getBoolean("stream.map.input.ignoreKey", true)) {
        output.collect(new Text(offset.toString()), line);
      } else if (tab < 0) {
        output.collect(line, new Text());
      } else {
        Text key = new Text();
        Text value = new Text();
        key.set(line.getBytes(), 0, tab);
        value.set(line.getBytes(), tab + 1, line.getLength() - tab - 1);
        output.collect(key, value);
      }
    }
  }

  /** The local runner asks for one split, whatever mapreduce.job.maps says. A cluster asks for that many. */
  public static class AsOnCluster extends TextInputFormat {
    @Override
    public InputSplit[] getSplits(JobConf job, int asked) throws IOException {
      return super.getSplits(job, job.getInt("maps", asked));
    }
  }

  public static void main(String[] jobs) throws Exception {
    Thread.currentThread().setContextClassLoader(HadoopJobs.class.getClassLoader());
    for (String properties : jobs) {
      JobConf job = new JobConf();
      job.setMapperClass(Cat.class);
      job.setInputFormat(AsOnCluster.class);
      job.setOutputKeyClass(Text.class);
      job.setOutputValueClass(Text.class);
      job.set("mapreduce.task.io.sort.mb", "1");
      job.set("mapreduce.client.completion.pollinterval", "20");
      for (String property : properties.split("\n")) job.set(property.split("=", 2)[0], property.split("=", 2)[1]);
      RunningJob running = new JobClient(job).submitJob(job);
      running.waitForCompletion();
      if (!running.isSuccessful()) throw new IOException("This job failed: " + properties);
    }
  }
}
