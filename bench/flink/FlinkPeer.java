import java.io.IOException;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.source.hybrid.HybridSource;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.formats.json.JsonDeserializationSchema;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.MappingIterator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectReader;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;

/** Flink on an in-process cluster. Arguments: work, folder, brokers, records, archived records, threads. */
public class FlinkPeer {
    static final String TOPIC = "orders";
    static final int PARTITIONS = 8;
    static final long START_MILLIS = 1_767_225_600_000L;

    public interface Summed {
        long checksum();
    }

    public static class Order implements Summed {
        public long id, at, quantity;
        public double price;
        public boolean gift;
        public String user, sku, country, status, session;

        static long text(String text) {
            return text.length() * (long) text.charAt(0);
        }

        @Override
        public long checksum() {
            long numbers = id + at - START_MILLIS + quantity + (long) (price * 100 + 0.5) + (gift ? 1 : 0);
            return numbers + text(user) + text(sku) + text(country) + text(status) + text(session);
        }
    }

    public static class Message implements Summed {
        public int partition;
        public long timestamp;
        public byte[] key, value;

        @Override
        public long checksum() {
            long bytes = key.length * (long) key[key.length - 1] + value.length * (long) value[value.length - 3];
            return partition + timestamp - START_MILLIS + bytes;
        }
    }

    /** Decodes straight from the stream, which is faster than lines of text and then a map. */
    public static class OrderFormat extends SimpleStreamFormat<Order> {
        private static final ObjectReader ORDERS = new ObjectMapper().readerFor(Order.class);

        @Override
        public Reader<Order> createReader(Configuration settings, FSDataInputStream stream) throws IOException {
            MappingIterator<Order> orders = ORDERS.readValues(stream);
            return new Reader<>() {
                @Override
                public Order read() throws IOException {
                    return orders.hasNextValue() ? orders.nextValue() : null;
                }

                @Override
                public void close() throws IOException {
                    stream.close();
                }
            };
        }

        @Override
        public TypeInformation<Order> getProducedType() {
            return TypeInformation.of(Order.class);
        }
    }

    public static class Messages implements KafkaRecordDeserializationSchema<Message> {
        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Message> out) {
            Message message = new Message();
            message.partition = record.partition();
            message.timestamp = record.timestamp();
            message.key = record.key();
            message.value = record.value();
            out.collect(message);
        }

        @Override
        public TypeInformation<Message> getProducedType() {
            return TypeInformation.of(Message.class);
        }
    }

    /** The cluster shares this process, so its tasks can add to these. */
    static long expected, records, checksum, warmRecords, firstAt, warmAt, lastAt;

    static synchronized void add(long count, long sum, long now) {
        lastAt = Math.max(lastAt, now);
        firstAt = records == 0 ? lastAt : firstAt;
        records += count;
        checksum += sum;
        if (warmRecords == 0 && records >= expected / 4) {
            warmRecords = records;
            warmAt = lastAt;
        }
    }

    public static class Tally<T extends Summed> extends RichFlatMapFunction<T, Long> {
        private long count, sum, seen;

        @Override
        public void flatMap(T record, Collector<Long> out) {
            count++;
            sum += record.checksum();
            if (seen++ % 1024 == 0) {
                add(count, sum, System.nanoTime());
                count = 0;
                sum = 0;
            }
        }

        /** The last few records do not move the clock, so that stopping the job does not count as reading. */
        @Override
        public void close() {
            add(count, sum, lastAt);
        }
    }

    static OffsetsInitializer offsets(long records) {
        Map<TopicPartition, Long> offsets = new HashMap<>();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            offsets.put(new TopicPartition(TOPIC, partition), records / PARTITIONS);
        }
        return OffsetsInitializer.offsets(offsets);
    }

    static <T> KafkaSource<T> kafka(String brokers, long from, KafkaRecordDeserializationSchema<T> decoder) {
        var security = new java.util.Properties();
        if (System.getProperty("kafka.authority") != null) {
            security.put("security.protocol", "SSL");
            security.put("ssl.truststore.type", "PEM");
            security.put("ssl.truststore.location", System.getProperty("kafka.authority"));
        }
        return KafkaSource.<T>builder()
                .setProperties(security)
                .setBootstrapServers(brokers)
                .setTopics(TOPIC)
                .setStartingOffsets(offsets(from))
                .setBounded(offsets(expected))
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "10000")
                .setProperty("receive.buffer.bytes", "-1")
                .setDeserializer(decoder)
                .build();
    }

    static Configuration settings() throws IOException {
        Configuration settings = new Configuration();
        for (String key : new String[] {
            "rest.address", "rest.bind-address", "jobmanager.rpc.address",
            "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"
        }) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("execution.checkpointing.interval", "1s");
        settings.setString("execution.checkpointing.dir", Files.createTempDirectory("state").toUri().toString());
        settings.setString("restart-strategy.type", "none");
        return settings;
    }

    static <T extends Summed> void run(Source<T, ?, ?> source, Class<T> type, int threads) throws Exception {
        StreamExecutionEnvironment cluster = StreamExecutionEnvironment.createLocalEnvironment(threads, settings());
        cluster.fromSource(source, WatermarkStrategy.noWatermarks(), "orders", TypeInformation.of(type))
                .flatMap(new Tally<T>())
                .returns(Long.class)
                .sinkTo(new DiscardingSink<>());
        cluster.execute();
    }

    public static void main(String[] arguments) throws Exception {
        long started = System.nanoTime();
        String brokers = arguments[2];
        expected = Long.parseLong(arguments[3]);
        long archived = Long.parseLong(arguments[4]);
        int threads = Integer.parseInt(arguments[5]);
        FileSource<Order> files = FileSource.forRecordStreamFormat(new OrderFormat(), new Path(arguments[1])).build();
        var json = KafkaRecordDeserializationSchema.valueOnly(new JsonDeserializationSchema<>(Order.class));
        switch (arguments[0]) {
            case "JsonArchive" -> run(files, Order.class, threads);
            case "Kafka" -> run(kafka(brokers, 0, new Messages()), Message.class, threads);
            case "KafkaJson" -> run(kafka(brokers, 0, json), Order.class, threads);
            case "Hybrid" -> {
                HybridSource<Order> chain = HybridSource.builder(files).addSource(kafka(brokers, archived, json)).build();
                run(chain, Order.class, threads);
            }
            default -> throw new IllegalArgumentException(arguments[0]);
        }
        report(started);
    }

    static void report(long started) throws IOException {
        String peak = Files.readAllLines(java.nio.file.Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM:"))
                .findFirst()
                .orElseThrow()
                .replaceAll("\\D", "");
        System.out.printf(
                Locale.ROOT,
                "{\"records\":%d,\"checksum\":%d,\"first_seconds\":%f,\"steady_rate\":%f,\"peak_kilobytes\":%s}%n",
                records,
                checksum,
                (firstAt - started) / 1e9,
                (records - warmRecords) * 1e9 / Math.max(lastAt - warmAt, 1),
                peak);
        System.exit(0);
    }
}
