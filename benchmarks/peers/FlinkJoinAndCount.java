import com.alibaba.fastjson2.JSONFactory;
import com.alibaba.fastjson2.JSONReader;
import com.alibaba.fastjson2.util.Fnv;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.operators.KeyedProcessOperator;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * Flink drops copies, joins clicks to impressions in either order, and counts both by experiment, arm, placement and
 * position. For each line of input it runs the job on the whole backlog, and prints events per CPU-second and its two
 * totals. The JVM and the cluster stay, so later runs have compiled code.
 *
 * <p>It is spared all that it can be: counts stay in the task's own state, and are published nowhere.
 *
 * <p>Arguments: bootstrap, namespace, mode, state directory, number of events. In the mode `fastest`, state is on the
 * heap, and there are no checkpoints and no shuffle. `shuffled` adds the shuffle by id, and `exactly-once` also has
 * RocksDB and checkpoints.
 */
public class FlinkJoinAndCount {
    static final long WINDOW_MILLIS = Duration.ofMinutes(30).toMillis();
    static final long REMEMBER_MILLIS = Duration.ofHours(24).toMillis();

    static final Map<String, String> TUNING = Map.of(
            "parallelism.default", "1",
            "pipeline.object-reuse", "true",
            "pipeline.generic-types", "false",
            "restart-strategy.type", "none",
            "rest.bind-address", "localhost",
            "jobmanager.bind-host", "localhost",
            "taskmanager.memory.segment-size", "1mb",
            "taskmanager.memory.network.min", "256mb",
            "taskmanager.memory.network.max", "256mb");
    static final Map<String, String> EXACTLY_ONCE = Map.of(
            "execution.checkpointing.mode", "EXACTLY_ONCE",
            "execution.checkpointing.interval", "10s",
            "execution.checkpointing.incremental", "true",
            "state.backend.type", "rocksdb",
            "state.backend.rocksdb.use-bloom-filter", "true",
            "state.backend.rocksdb.compression.per.level", "NO_COMPRESSION",
            "taskmanager.memory.managed.size", "1gb");

    static final ValueStateDescriptor<Held> HELD = new ValueStateDescriptor<>("held", Types.POJO(Held.class));

    static long expected;
    static volatile String result;

    /** An impression's id, its cell, and its time. A click's cell is empty. Tuples are the quickest to serialize. */
    @SuppressWarnings("unchecked")
    public static class Event extends Tuple3<String, String, Long> {}

    /** What is known of an id. A time of 0 means that the event has not come. */
    public static class Held {
        public String cell;
        public long shownAt, clickedAt;
    }

    public static class Count {
        public String cell;
        public long impressions, clicks;
    }

    static class Parser implements KafkaRecordDeserializationSchema<Event> {
        static final long ID = Fnv.hashCode64("impression_id"), EXPERIMENT = Fnv.hashCode64("experiment"),
                ARM = Fnv.hashCode64("arm"), PLACEMENT = Fnv.hashCode64("placement"),
                POSITION = Fnv.hashCode64("position");
        static final JSONReader.Context JSON = JSONFactory.createReadContext();
        final Event event = new Event();

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> message, Collector<Event> out) {
            String id = null, experiment = null, arm = null, placement = "";
            int position = 0;
            try (JSONReader json = JSONReader.of(message.value(), JSON)) {
                json.nextIfObjectStart();
                while (!json.nextIfObjectEnd()) {
                    long field = json.readFieldNameHashCode();
                    if (field == ID) id = json.readString();
                    else if (field == EXPERIMENT) experiment = json.readString();
                    else if (field == ARM) arm = json.readString();
                    else if (field == PLACEMENT) placement = json.readString();
                    else if (field == POSITION) position = json.readInt32Value();
                    else json.skipValue();
                }
            }
            String cell = arm == null ? "" : experiment + '\0' + arm + '\0' + placement + '\0' + position;
            event.setFields(id, cell, message.timestamp());
            out.collect(event);
        }

        @Override
        public TypeInformation<Event> getProducedType() {
            return TypeInformation.of(Event.class);
        }
    }

    static class Join extends KeyedProcessFunction<String, Event, Void> implements CheckpointedFunction {
        final Map<String, Count> counts = new HashMap<>();
        transient ListState<Count> savedCounts;
        transient ValueState<Held> state;
        long seen, cpuAtStart;

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(HELD);
        }

        @Override
        public void processElement(Event event, Context context, Collector<Void> out) throws Exception {
            if (seen++ == 0) cpuAtStart = cpuMillis();
            join(event.f1, event.f2);
            if (seen == expected) report();
        }

        void join(String cell, long time) throws Exception {
            Held held = state.value();
            if (held == null) held = new Held();
            boolean isClick = cell.isEmpty();
            if ((isClick ? held.clickedAt : held.shownAt) != 0) return;
            if (isClick) {
                held.clickedAt = time;
            } else {
                Count count = countOf(cell);
                count.impressions++;
                // On the heap, all impressions of a cell then share one string.
                held.cell = count.cell;
                held.shownAt = time;
            }
            if (Math.abs(held.clickedAt - held.shownAt) <= WINDOW_MILLIS) countOf(held.cell).clicks++;
            state.update(held);
        }

        Count countOf(String cell) {
            return counts.computeIfAbsent(cell, name -> {
                Count count = new Count();
                count.cell = name;
                return count;
            });
        }

        void report() throws IOException {
            double rate = seen * 1000.0 / (cpuMillis() - cpuAtStart);
            long impressions = counts.values().stream().mapToLong(count -> count.impressions).sum();
            long clicks = counts.values().stream().mapToLong(count -> count.clicks).sum();
            result = rate + " " + impressions + " " + clicks;
        }

        @Override
        public void initializeState(FunctionInitializationContext context) throws Exception {
            savedCounts = context.getOperatorStateStore()
                    .getListState(new ListStateDescriptor<>("counts", Types.POJO(Count.class)));
            savedCounts.get().forEach(count -> counts.put(count.cell, count));
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) throws Exception {
            savedCounts.update(List.copyOf(counts.values()));
        }
    }

    /** Forgets old ids in a sweep now and then, which costs less than a timer for each id, or than Flink's TTL. */
    static class ExpiringJoin extends KeyedProcessOperator<String, Event, Void> {
        ExpiringJoin() {
            super(new Join());
        }

        @Override
        public void open() throws Exception {
            super.open();
            long interval = REMEMBER_MILLIS / 16;
            getProcessingTimeService().scheduleWithFixedDelay(this::sweep, interval, interval);
        }

        void sweep(long now) throws Exception {
            getKeyedStateBackend().applyToAllKeys(
                    VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, HELD, (_, state) -> {
                        Held held = state.value();
                        if (now - Math.max(held.shownAt, held.clickedAt) > REMEMBER_MILLIS) state.clear();
                    });
        }
    }

    /** Of the whole process but its JIT compilers, which each new job sets to work again. It needs Linux. */
    static long cpuMillis() throws IOException {
        long millis = ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis();
        try (var threads = Files.newDirectoryStream(Path.of("/proc/self/task"))) {
            for (Path thread : threads) millis -= compilerMillis(thread);
        }
        return millis;
    }

    static long compilerMillis(Path thread) {
        try {
            String[] nameAndRest = Files.readString(thread.resolve("stat")).split("CompilerThre\\) ");
            if (nameAndRest.length == 1) return 0;
            // User and system time, in hundredths of a second.
            String[] fields = nameAndRest[1].split(" ");
            return 10 * (Long.parseLong(fields[11]) + Long.parseLong(fields[12]));
        } catch (IOException threadHasEnded) {
            return 0;
        }
    }

    static Configuration settings(String mode, Path directory) {
        Configuration settings = Configuration.fromMap(TUNING);
        settings.setString("io.tmp.dirs", directory.toString());
        if (mode.equals("exactly-once")) {
            EXACTLY_ONCE.forEach(settings::setString);
            settings.setString("execution.checkpointing.dir", directory.resolve("checkpoints").toUri().toString());
        }
        return settings;
    }

    static JobGraph job(String bootstrap, String namespace, String mode, Configuration settings) {
        KafkaSource<Event> source = KafkaSource.<Event>builder()
                .setBootstrapServers(bootstrap)
                .setTopics(namespace + ".impressions", namespace + ".clicks")
                .setBounded(OffsetsInitializer.latest())
                .setDeserializer(new Parser())
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "10000")
                .setProperty("receive.buffer.bytes", "-1")
                .setProperty("check.crcs", "false")
                .setProperty("register.consumer.metrics", "false")
                .build();
        var environment = StreamExecutionEnvironment.createLocalEnvironment(settings);
        var events = environment.fromSource(source, WatermarkStrategy.noWatermarks(), "events");
        KeySelector<Event, String> id = event -> event.f0;
        // A lone task has every key already. Such a job cannot grow beyond one core.
        var byId = mode.equals("fastest")
                ? DataStreamUtils.reinterpretAsKeyedStream(events, id, Types.STRING)
                : events.keyBy(id, Types.STRING);
        byId.transform("join", Types.VOID, new ExpiringJoin());
        return environment.getStreamGraph().getJobGraph();
    }

    public static void main(String[] arguments) throws Exception {
        String mode = arguments[2];
        Configuration settings = settings(mode, Path.of(arguments[3]));
        expected = Long.parseLong(arguments[4]);
        var layout = new MiniClusterConfiguration.Builder().setConfiguration(settings).withRandomPorts().build();
        try (MiniCluster cluster = new MiniCluster(layout)) {
            cluster.start();
            while (IO.readln() != null) {
                result = "too few events";
                cluster.executeJobBlocking(job(arguments[0], arguments[1], mode, settings));
                // The next run is not to pay for this one's state.
                System.gc();
                IO.println(result);
            }
        }
    }
}
