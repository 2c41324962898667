//! A run's status for Prometheus.

use std::time::SystemTime;

use prometheus::{Counter, Gauge, GaugeVec, Opts, Registry, TextEncoder};

use super::status::{State, busy_seconds};

impl State {
    /// What is not known is left out.
    pub(super) fn metrics(&self) -> prometheus::Result<String> {
        let since_1970 = |time: SystemTime| Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64());
        let count = |count: u64| count as f64;
        let lag = if self.held_up_for().is_some() { None } else { self.backlog.records };
        let metrics = [
            ("records_total", "Records given to the sink.", Some(count(self.records))),
            ("bytes_total", "Bytes of their keys, values and headers.", Some(count(self.bytes))),
            ("read_records_total", "Records that the query has read.", self.intake().map(|own| count(own.records))),
            ("state_bytes", "The size of the query's state.", self.intake().map(|own| count(own.state_bytes))),
            ("source", "The current source's place in the job, from 1.", Some(count(self.source as u64 + 1))),
            ("ready", "Whether /readyz answers 200.", Some(f64::from(self.readiness().is_ok()))),
            ("lag_records", "Offsets that Kafka has beyond the job's position.", lag.map(count)),
            ("backlog_bytes", "Stored bytes of the files that are left.", self.backlog.bytes.map(count)),
            ("watermark_timestamp_seconds", "How far event time has come.", self.watermark.map(|ms| ms as f64 / 1e3)),
            ("late_records_total", "Records older than the watermark.", self.watermark.map(|_| count(self.late))),
            ("errors_total", "Failures of the source, the sink and the checkpoint store.", Some(count(self.errors))),
            ("retries_total", "Those that were tried again.", Some(count(self.retries))),
            ("skipped_records_total", "Bad records that were left out.", Some(count(self.skipped()))),
            ("hand_backs_total", "Returns from Kafka to the archive.", Some(count(self.hand_backs))),
            ("busy_seconds_total", "Processor time of the process.", Some(busy_seconds())),
            ("checkpoints_total", "Checkpoints saved and committed.", Some(count(self.checkpoints))),
            ("checkpoint_seconds_total", "Time spent on them.", Some(self.checkpoint_time.as_secs_f64())),
            (
                "last_checkpoint_timestamp_seconds",
                "When the last one ended.",
                self.last_checkpoint.and_then(since_1970),
            ),
        ];
        let registry = Registry::new_custom(Some("hybrid".into()), None)?;
        for (name, help, value) in metrics {
            let Some(value) = value else { continue };
            if name.ends_with("_total") {
                let counter = Counter::new(name, help)?;
                counter.inc_by(value);
                registry.register(Box::new(counter))?;
            } else {
                let gauge = Gauge::new(name, help)?;
                gauge.set(value);
                registry.register(Box::new(gauge))?;
            }
        }
        if lag.is_some() {
            registry.register(Box::new(self.partition_lags()?))?;
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }

    /// A Kafka split is named `topic/partition`.
    fn partition_lags(&self) -> prometheus::Result<GaugeVec> {
        let lags =
            GaugeVec::new(Opts::new("partition_lag_records", "The lag of each partition."), &["topic", "partition"])?;
        for (split, backlog) in &self.split_backlogs {
            if let Some((lag, (topic, partition))) = backlog.records.zip(split.as_str().rsplit_once('/')) {
                lags.with_label_values(&[topic, partition]).set(lag as f64);
            }
        }
        Ok(lags)
    }
}
