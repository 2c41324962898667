import java.math.BigDecimal;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Pattern;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.SinkV2Provider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.binary.BinaryStringData;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.types.RowKind;

/** Flink SQL on an in-process cluster. Arguments: folder, columns, views and a query, records, threads. */
public class FlinkSqlPeer {
    /** Counts the rows as they go in. */
    public static class Counted extends ScalarFunction {
        /** How often the plan reads the table. */
        static volatile long uses;
        static final AtomicLong ALL = new AtomicLong();
        private long count, seen;

        private long taken() {
            long all = ALL.addAndGet(count), before = all - count;
            count = 0;
            return all / uses - before / uses;
        }

        public boolean eval() {
            count++;
            if (seen++ % 1024 == 0) {
                FlinkPeer.add(taken(), 0, System.nanoTime());
            }
            return true;
        }

        @Override
        public boolean isDeterministic() {
            return false;
        }

        @Override
        public void close() {
            FlinkPeer.add(taken(), 0, FlinkPeer.lastAt);
        }
    }

    /** Reads Flink's own rows, so that nothing is converted for it. */
    static class Summer implements SinkWriter<RowData> {
        private final LogicalType[] types;
        private long sum;

        Summer(LogicalType[] types) {
            this.types = types;
        }

        @Override
        public void write(RowData row, Context context) {
            long mixed = 1;
            for (int column = 0; column < types.length; column++) {
                mixed = mixed * 31 ^ value(row, column);
            }
            RowKind kind = row.getRowKind();
            sum += kind == RowKind.INSERT || kind == RowKind.UPDATE_AFTER ? mixed : -mixed;
        }

        private long value(RowData row, int column) {
            switch (types[column].getTypeRoot()) {
                case BIGINT:
                    return row.getLong(column);
                case VARCHAR:
                    BinaryStringData text = (BinaryStringData) row.getString(column);
                    return text.getSizeInBytes() * (long) text.byteAt(text.getSizeInBytes() - 1);
                case DECIMAL:
                    DecimalType type = (DecimalType) types[column];
                    BigDecimal number = row.getDecimal(column, type.getPrecision(), type.getScale()).toBigDecimal();
                    return number.movePointRight(3).longValue();
                default:
                    return row.getTimestamp(column, 3).getMillisecond();
            }
        }

        @Override
        public void flush(boolean isEnd) {}

        @Override
        public void close() {
            FlinkPeer.add(0, sum, FlinkPeer.lastAt);
        }
    }

    record Table(LogicalType[] types) implements DynamicTableSink {
        @Override
        public ChangelogMode getChangelogMode(ChangelogMode requested) {
            return requested.containsOnly(RowKind.INSERT) ? requested : ChangelogMode.all();
        }

        @Override
        public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
            LogicalType[] own = types;
            return SinkV2Provider.of((Sink<RowData>) start -> new Summer(own));
        }

        @Override
        public DynamicTableSink copy() {
            return this;
        }

        @Override
        public String asSummaryString() {
            return "checksums";
        }
    }

    public static class Checksums implements DynamicTableSinkFactory {
        @Override
        public DynamicTableSink createDynamicTableSink(Context context) {
            return new Table(context.getPhysicalRowDataType().getLogicalType().getChildren().toArray(new LogicalType[0]));
        }

        @Override
        public String factoryIdentifier() {
            return "checksums";
        }

        @Override
        public Set<ConfigOption<?>> requiredOptions() {
            return Set.of();
        }

        @Override
        public Set<ConfigOption<?>> optionalOptions() {
            return Set.of();
        }
    }

    public static void main(String[] arguments) throws Exception {
        long started = System.nanoTime();
        FlinkPeer.expected = Long.parseLong(arguments[3]);
        Configuration settings = FlinkPeer.settings();
        settings.setString("execution.checkpointing.interval", "10s");
        settings.setString("table.local-time-zone", "UTC");
        settings.setString("table.exec.mini-batch.enabled", "true");
        settings.setString("table.exec.mini-batch.allow-latency", "2s");
        settings.setString("table.exec.mini-batch.size", "50000");
        int threads = Integer.parseInt(arguments[4]);
        var tables = StreamTableEnvironment.create(StreamExecutionEnvironment.createLocalEnvironment(threads, settings));
        tables.getConfig().addConfiguration(settings);
        tables.createTemporarySystemFunction("counted", Counted.class);
        String options = "'connector' = 'filesystem', 'format' = 'json', 'path' = '" + arguments[0].replace("'", "''") + "'";
        tables.executeSql("CREATE TABLE files (" + arguments[1] + ") WITH (" + options + ")");
        tables.executeSql("CREATE VIEW events AS SELECT * FROM files WHERE counted()");
        String[] statements = arguments[2].split(";");
        for (int view = 0; view < statements.length - 1; view++) {
            tables.executeSql(statements[view]);
        }
        String query = statements[statements.length - 1];
        String plan = tables.sqlQuery(query).explain().split("== Optimized Execution Plan ==")[1];
        Counted.uses = Pattern.compile("counted\\(").matcher(plan).results().count();
        tables.sqlQuery(query).executeInsert(TableDescriptor.forConnector("checksums").build()).await();
        FlinkPeer.report(started);
    }
}
