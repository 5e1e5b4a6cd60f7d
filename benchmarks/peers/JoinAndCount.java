import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.state.*;

/**
 * Kafka Streams joins clicks to impressions and counts both by arm. It prints events per CPU-second, after warming up
 * on the first half, and then its two totals.
 *
 * <p>It is spared all that it can be: input is keyed by impression id, counts stay in each task's own store and so
 * need no repartition, only the arm's name is kept for the join, and delivery is at-least-once.
 *
 * <p>Arguments: bootstrap, namespace, store (rocksDB or in_memory), state directory, number of events.
 */
public class JoinAndCount {
    public static class Event {
        public String impression_id, experiment, arm;
    }

    static final ObjectReader READER =
            new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES).readerFor(Event.class);
    static final CountDownLatch DONE = new CountDownLatch(1);
    static final long[] TOTALS = new long[2];
    static long expected, seen, cpuAtHalf, cpuAtEnd;

    static Event parse(byte[] message) {
        if (++seen == expected / 2) cpuAtHalf = cpuMillis();
        if (seen == expected) {
            cpuAtEnd = cpuMillis();
            DONE.countDown();
        }
        try {
            return READER.readValue(message);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static long cpuMillis() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis();
    }

    static void count(StreamsBuilder builder, KStream<String, String> arms, int kind) {
        String name = "counts-" + kind;
        builder.addStateStore(
                Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(name), Serdes.String(), Serdes.Long())
                        .withCachingEnabled());
        arms.process(() -> new Processor<String, String, Void, Void>() {
            KeyValueStore<String, Long> store;

            public void init(ProcessorContext<Void, Void> context) {
                store = context.getStateStore(name);
            }

            public void process(org.apache.kafka.streams.processor.api.Record<String, String> record) {
                Long count = store.get(record.value());
                store.put(record.value(), count == null ? 1 : count + 1);
                TOTALS[kind]++;
            }
        }, name);
    }

    public static void main(String[] arguments) throws Exception {
        String namespace = arguments[1];
        expected = Long.parseLong(arguments[4]);
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", namespace + ".streams-" + arguments[2]);
        settings.put("default.dsl.store", arguments[2]);
        settings.put("state.dir", arguments[3]);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("producer.batch.size", 256 << 10);
        settings.put("consumer.max.poll.records", 10_000);

        StreamsBuilder builder = new StreamsBuilder();
        Consumed<String, byte[]> consumed = Consumed.with(Serdes.String(), Serdes.ByteArray());
        KStream<String, String> impressions = builder.stream(namespace + ".impressions", consumed)
                .mapValues(JoinAndCount::parse)
                .mapValues(event -> event.experiment + "/" + event.arm);
        KStream<String, String> clicks = builder.stream(namespace + ".clicks", consumed)
                .mapValues(JoinAndCount::parse)
                .mapValues(event -> "");
        Duration window = Duration.ofMinutes(30);
        count(builder, impressions, 0);
        count(builder, impressions.join(clicks, (arm, click) -> arm, JoinWindows.ofTimeDifferenceAndGrace(window, window),
                StreamJoined.with(Serdes.String(), Serdes.String(), Serdes.String())), 1);

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.start();
        DONE.await();
        streams.close();
        double rate = (expected - expected / 2) * 1000.0 / (cpuAtEnd - cpuAtHalf);
        System.out.println(rate + " " + TOTALS[0] + " " + TOTALS[1]);
    }
}
