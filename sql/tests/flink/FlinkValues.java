import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.types.Row;

/** Gives Flink's values for the expressions on standard input, a line of JSON for each. Arguments: columns, rows. */
public class FlinkValues {
    static final int PER_JOB = 32;
    static final ObjectMapper JSON = new ObjectMapper();
    static TableEnvironment tables;

    /** Times are nanoseconds or days, and every number is text, so that no digit is lost. */
    static Object plain(Object value) {
        if (value instanceof BigDecimal number) return number.toPlainString();
        if (value instanceof Float number) return Double.toString(number.doubleValue());
        if (value instanceof Number number) return number.toString();
        if (value instanceof LocalDateTime time) return plain(time.toInstant(ZoneOffset.UTC));
        if (value instanceof Instant time) {
            return BigDecimal.valueOf(time.getEpochSecond()).movePointRight(9).add(new BigDecimal(time.getNano())).toPlainString();
        }
        if (value instanceof LocalDate date) return Long.toString(date.toEpochDay());
        if (value instanceof LocalTime time) return Long.toString(time.toNanoOfDay());
        if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
        if (value instanceof Object[] items) return Arrays.stream(items).map(FlinkValues::plain).toList();
        if (value instanceof Map<?, ?> map) {
            return map.entrySet().stream().map(entry -> plain(new Object[] {entry.getKey(), entry.getValue()})).toList();
        }
        if (value instanceof Row row) {
            Object[] fields = new Object[row.getArity()];
            Arrays.setAll(fields, row::getField);
            return plain(fields);
        }
        return value == null || value instanceof Boolean ? value : value.toString();
    }

    static void print(String expression, String type, Object values) throws Exception {
        var line = new HashMap<String, Object>(Map.of("expression", expression, "type", type));
        line.put("values", values);
        System.out.println(JSON.writeValueAsString(line));
    }

    /** One failure ends a job, so the expressions are halved until it is alone. */
    static void run(List<String> expressions) throws Exception {
        List<String> items = new ArrayList<>();
        expressions.forEach(expression -> items.add(expression + " AS c" + items.size()));
        var table = tables.sqlQuery("SELECT " + String.join(", ", items) + " FROM t");
        List<Row> rows = new ArrayList<>();
        try (var found = table.execute().collect()) {
            found.forEachRemaining(rows::add);
        } catch (Throwable failure) {
            if (expressions.size() == 1) {
                print(expressions.get(0), "fails", null);
            } else {
                run(expressions.subList(0, expressions.size() / 2));
                run(expressions.subList(expressions.size() / 2, expressions.size()));
            }
            return;
        }
        for (int place = 0; place < expressions.size(); place++) {
            int column = place;
            String type = table.getResolvedSchema().getColumnDataTypes().get(column).getLogicalType().asSummaryString();
            print(expressions.get(column), type, rows.stream().map(row -> plain(row.getField(column))).toList());
        }
    }

    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        for (String key : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("rest.bind-port", "0");
        settings.setString("parallelism.default", "1");
        settings.setString("restart-strategy.type", "none");
        settings.setString("table.local-time-zone", "UTC");
        tables = TableEnvironment.create(EnvironmentSettings.newInstance().withConfiguration(settings).build());
        String options = "'connector' = 'filesystem', 'format' = 'json', 'path' = '" + arguments[1].replace("'", "''") + "'";
        tables.executeSql("CREATE TABLE t (" + Files.readString(Path.of(arguments[0])) + ") WITH (" + options + ")");

        List<String> valid = new ArrayList<>();
        for (String expression : new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().toList()) {
            try {
                tables.sqlQuery("SELECT " + expression + " FROM t");
                valid.add(expression);
            } catch (Throwable refusal) {
                print(expression, "refused", null);
            }
        }
        for (int start = 0; start < valid.size(); start += PER_JOB) {
            run(valid.subList(start, Math.min(valid.size(), start + PER_JOB)));
        }
        System.exit(0);
    }
}
