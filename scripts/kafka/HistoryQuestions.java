import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndTimestamp;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.consumer.group.ConsumerGroupCommand;

/**
 * Prints what Kafka's clients and tools say of a topic's history, one answer to a line.
 *
 * <p>Arguments: the bootstrap server, the topic, then times in milliseconds to seek.
 */
public final class HistoryQuestions {
    private static final Duration POLL = Duration.ofMillis(50);

    public static void main(String[] args) throws Exception {
        String bootstrap = args[0];
        String topic = args[1];
        List<Long> times = Arrays.stream(args).skip(2).map(Long::valueOf).toList();
        Exit.setExitProcedure((status, message) -> {
            if (status != 0) {
                System.exit(status);
            }
        });
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", bootstrap))) {
            int count = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size();
            for (int n = 0; n < count; n++) {
                TopicPartition partition = new TopicPartition(topic, n);
                for (String isolation : List.of("read_committed", "read_uncommitted")) {
                    try (var consumer = consumer(bootstrap, topic, isolation)) {
                        ask(consumer, partition, times);
                    }
                }
            }
            TopicPartition first = new TopicPartition(topic, 0);
            var greatest = admin.listOffsets(Map.of(first, OffsetSpec.maxTimestamp())).partitionResult(first).get();
            System.out.println(first + " has its greatest time, " + greatest.timestamp() + ", at " + greatest.offset());
            String middle = Instant.ofEpochMilli(times.get(times.size() / 2) - 1).toString();
            for (String reset : List.of("--to-earliest", "--shift-by 3", "--to-datetime " + middle, "--to-offset 1", "--to-latest")) {
                ConsumerGroupCommand.main(("--reset-offsets --execute --export --group " + topic + " --topic " + topic + ":0"
                        + " --bootstrap-server " + bootstrap + " " + reset).split(" "));
                try (var consumer = consumer(bootstrap, topic, "read_committed")) {
                    consumer.assign(List.of(first));
                    System.out.println("after " + reset + " the group is at " + consumer.position(first));
                }
            }
        }
    }

    private static KafkaConsumer<String, String> consumer(String bootstrap, String group, String isolation) {
        return new KafkaConsumer<>(Map.of(
                "bootstrap.servers", bootstrap, "group.id", group, "isolation.level", isolation, "auto.offset.reset", "earliest",
                "enable.auto.commit", "false", "enable.metrics.push", "false", "fetch.max.wait.ms", "20", "max.poll.records", "1"),
                new StringDeserializer(), new StringDeserializer());
    }

    private static void ask(KafkaConsumer<String, String> consumer, TopicPartition partition, List<Long> times) {
        List<TopicPartition> only = List.of(partition);
        consumer.assign(only);
        long end = consumer.endOffsets(only).get(partition);
        System.out.println(partition + " has offsets " + consumer.beginningOffsets(only).get(partition) + " to " + end);
        while (consumer.position(partition) < end) {
            for (ConsumerRecord<String, String> record : consumer.poll(POLL)) {
                System.out.println("read " + record.offset() + " " + record.timestamp() + " " + record.leaderEpoch() + " " + record.value()
                        + ", with a lag of " + consumer.currentLag(partition));
            }
        }
        for (long offset = end - 1; offset >= 0; offset -= 5) {
            consumer.seek(partition, offset);
            long found = -1;
            while (found < 0 && consumer.position(partition) < end) {
                for (ConsumerRecord<String, String> record : consumer.poll(POLL)) {
                    found = record.offset();
                }
            }
            System.out.println("a seek to " + offset + " gives " + found);
        }
        for (long time : times) {
            OffsetAndTimestamp found = consumer.offsetsForTimes(Map.of(partition, time)).get(partition);
            System.out.println("time " + time + " gives " + (found == null ? "nothing" : found.offset() + " at " + found.timestamp()));
        }
    }
}
