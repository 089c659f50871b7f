import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndTimestamp;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Gives the tests the answers of Kafka's own consumer. Its argument is a bootstrap address. It takes
 * a request from each line of stdin, so that one JVM serves a whole test, and ends each answer with
 * an empty line:
 *
 * <pre>
 * read TOPIC PARTITION ISOLATION   every record, as consume --format json prints it
 * seek TOPIC PARTITION TIMESTAMP   the offset from offsetsForTimes, or -1 if there is none
 * </pre>
 */
public final class ReferenceConsumer {
    private static final Duration READ_LIMIT = Duration.ofSeconds(90);

    private final JsonFormatter json = new JsonFormatter();
    private final PrintStream out =
            new PrintStream(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);
    private final Map<String, KafkaConsumer<byte[], byte[]>> consumers = new HashMap<>();
    private final String bootstrap;

    private ReferenceConsumer(String bootstrap) {
        this.bootstrap = bootstrap;
    }

    public static void main(String[] args) throws Exception {
        ReferenceConsumer self = new ReferenceConsumer(args[0]);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            TopicPartition partition = new TopicPartition(words[1], Integer.parseInt(words[2]));
            switch (words[0]) {
                case "read" -> self.read(partition, words[3]);
                case "seek" -> self.seek(partition, Long.parseLong(words[3]));
                default -> throw new IllegalArgumentException("unknown request: " + line);
            }
            self.out.println();
            self.out.flush();
        }
    }

    private KafkaConsumer<byte[], byte[]> consumer(String isolation) {
        return consumers.computeIfAbsent(isolation, level -> new KafkaConsumer<>(
                Map.<String, Object>of(
                        "bootstrap.servers", bootstrap,
                        "isolation.level", level,
                        // A jump in the offsets must fail the test, not skip records.
                        "auto.offset.reset", "none",
                        "allow.auto.create.topics", false,
                        "enable.metrics.push", false,
                        "fetch.max.wait.ms", 10),
                new ByteArrayDeserializer(),
                new ByteArrayDeserializer()));
    }

    private void read(TopicPartition partition, String isolation) throws Exception {
        KafkaConsumer<byte[], byte[]> consumer = consumer(isolation);
        List<TopicPartition> only = List.of(partition);
        consumer.assign(only);
        consumer.seekToBeginning(only);
        long end = consumer.endOffsets(only).get(partition);
        long deadline = System.nanoTime() + READ_LIMIT.toNanos();
        while (consumer.position(partition) < end) {
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException(
                        partition + " is stuck at " + consumer.position(partition) + " of " + end);
            }
            for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(20))) {
                json.writeTo(record, out);
            }
        }
        consumer.unsubscribe();
    }

    private void seek(TopicPartition partition, long timestamp) {
        OffsetAndTimestamp found =
                consumer("read_uncommitted").offsetsForTimes(Map.of(partition, timestamp)).get(partition);
        out.println(found == null ? -1 : found.offset());
    }
}
