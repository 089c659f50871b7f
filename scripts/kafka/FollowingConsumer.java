import java.io.BufferedOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Prints topics from their start, as consume --format json does, until it is killed. Its arguments are
 * the topics, joined by commas, and then the consumer's settings as NAME=VALUE. With a group.id it
 * subscribes, and commits each record before it prints it. It catches no error.
 */
public final class FollowingConsumer {
    public static void main(String[] args) {
        List<String> topics = List.of(args[0].split(","));
        Properties settings = new Properties();
        settings.putAll(Map.of("enable.auto.commit", "false", "enable.metrics.push", "false"));
        for (String setting : List.of(args).subList(1, args.length)) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        KafkaConsumer<byte[], byte[]> consumer =
                new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        boolean inGroup = settings.containsKey("group.id");
        if (inGroup) {
            consumer.subscribe(topics);
        } else {
            consumer.assign(topics.stream()
                    .flatMap(topic -> consumer.partitionsFor(topic).stream())
                    .map(info -> new TopicPartition(info.topic(), info.partition()))
                    .toList());
            consumer.seekToBeginning(consumer.assignment());
        }

        JsonFormatter json = new JsonFormatter();
        PrintStream out = new PrintStream(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);
        while (true) {
            ConsumerRecords<byte[], byte[]> records = consumer.poll(Duration.ofSeconds(1));
            if (inGroup && !records.isEmpty()) {
                consumer.commitSync();
            }
            records.forEach(record -> json.writeTo(record, out));
            out.flush();
        }
    }
}
