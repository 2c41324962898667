import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import java.util.Random;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes seeded records with Kafka's own producer: one for each codec, whose transactions interleave and sometimes
 * abort. It prints each committed record. Arguments: brokers, seed, and topics of three partitions.
 */
public class Writer {
    record Sent(ProducerRecord<byte[], byte[]> record, Future<RecordMetadata> place) {}

    static Random random;

    static byte[] bytes(int most) {
        int kind = random.nextInt(8);
        String text = ("t" + random.nextInt(40)).repeat(kind == 1 ? 0 : 1 + random.nextInt(most));
        return kind == 0 ? null : text.getBytes(StandardCharsets.UTF_8);
    }

    static String hex(byte[] bytes) {
        return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
    }

    static Sent send(KafkaProducer<byte[], byte[]> producer, String topic) {
        byte[] key = ("k" + random.nextInt(200)).getBytes(StandardCharsets.UTF_8);
        long time = random.nextLong(1, 1_700_000_000_000L);
        byte[] value = bytes(random.nextInt(100) == 0 ? 40_000 : 20);
        var record = new ProducerRecord<>(topic, random.nextInt(3), time, key, value);
        for (int left = random.nextInt(4); left > 0; left--) {
            record.headers().add(List.of("", "a", "a", "\u00e9").get(random.nextInt(4)), bytes(2));
        }
        return new Sent(record, producer.send(record));
    }

    static void print(Sent sent) throws Exception {
        RecordMetadata place = sent.place().get();
        var line = new StringBuilder(place.topic() + " " + place.partition() + " " + place.offset());
        line.append(" " + place.timestamp() + " " + hex(sent.record().key()) + " " + hex(sent.record().value()));
        for (Header header : sent.record().headers()) {
            line.append(" " + hex(header.key().getBytes(StandardCharsets.UTF_8)) + "=" + hex(header.value()));
        }
        System.out.println(line);
    }

    public static void main(String[] arguments) throws Exception {
        random = new Random(Long.parseLong(arguments[1]));
        var producers = new ArrayList<KafkaProducer<byte[], byte[]>>();
        var open = new ArrayList<List<Sent>>();
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            var settings = new Properties();
            settings.put("bootstrap.servers", arguments[0]);
            settings.put("compression.type", codec);
            settings.put("transactional.id", "java-" + codec);
            var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            producer.initTransactions();
            producer.beginTransaction();
            producers.add(producer);
            open.add(new ArrayList<>());
        }
        for (int left = 45; left > 0; left--) {
            boolean isLast = left <= producers.size();
            int turn = isLast ? left - 1 : random.nextInt(producers.size());
            var producer = producers.get(turn);
            for (int count = 1 + random.nextInt(60); count > 0; count--) {
                open.get(turn).add(send(producer, arguments[2 + random.nextInt(arguments.length - 2)]));
            }
            producer.flush();
            if (!isLast && random.nextBoolean()) {
                continue;
            }
            if (random.nextInt(3) == 0) {
                producer.abortTransaction();
            } else {
                producer.commitTransaction();
                for (Sent sent : open.get(turn)) {
                    print(sent);
                }
            }
            open.get(turn).clear();
            if (isLast) {
                producer.close();
            } else {
                producer.beginTransaction();
            }
        }
    }
}
