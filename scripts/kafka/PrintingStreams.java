import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;

/**
 * A Kafka Streams program without state, which prints a line for each record of a topic until it is killed.
 *
 * <p>Arguments: the topic, then settings as name=value.
 */
public final class PrintingStreams {
    public static void main(String[] args) {
        Properties settings = new Properties();
        for (int i = 1; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(args[0], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
            .foreach((key, value) -> System.out.println("streamed a record"));
        new KafkaStreams(builder.build(), settings).start();
    }
}
