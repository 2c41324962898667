import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.Date;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/** Prints what Kafka Connect's converter makes of each line. */
public class ReadConnect {
    public static void main(String[] arguments) {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", true), false);
        new BufferedReader(new InputStreamReader(System.in))
                .lines()
                .forEach(line -> System.out.println(plain(converter.toConnectData("", line.getBytes()).value())));
    }

    static Object plain(Object value) {
        if (value instanceof Struct struct) {
            struct.validate();
            Map<String, Object> fields = new LinkedHashMap<>();
            struct.schema().fields().forEach(field -> fields.put(field.name(), plain(struct.get(field))));
            return fields;
        }
        if (value instanceof List<?> items) {
            return items.stream().map(ReadConnect::plain).toList();
        }
        if (value instanceof byte[] bytes) {
            return Arrays.toString(bytes);
        }
        return value instanceof Date time ? time.toInstant() : value;
    }
}
