//! How each archiver turns records into files.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use hybrid_source_connectors::Layout;

use super::topic::Topic;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Archiver {
    Confluent,
    ConfluentByTime,
    Hdfs,
    Aiven,
    Lenses,
    LensesByField,
    Secor,
    /// Files of mixed partitions, whose rows may be in any order.
    Spark,
}

use Archiver::*;

pub(super) const ALL: [Archiver; 8] = [Confluent, ConfluentByTime, Hdfs, Aiven, Lenses, LensesByField, Secor, Spark];

#[derive(Debug, Clone)]
pub(super) struct File {
    pub(super) path: String,
    pub(super) rows: Vec<(usize, i64)>,
}

impl Archiver {
    pub(super) fn layout(self) -> Layout {
        static LAYOUTS: LazyLock<[Layout; 5]> = LazyLock::new(|| {
            [Layout::confluent(), Layout::aiven(), Layout::lenses(), Layout::secor(), Layout::columns()]
        });
        LAYOUTS[match self {
            Confluent | ConfluentByTime | Hdfs => 0,
            Aiven => 1,
            Lenses | LensesByField => 2,
            Secor => 3,
            Spark => 4,
        }]
        .clone()
    }

    pub(super) fn is_unbroken(self) -> bool {
        matches!(self, Confluent | Hdfs | Aiven | Lenses)
    }

    pub(super) fn needs_offsets(self) -> bool {
        matches!(self, LensesByField | Spark)
    }

    /// Where a row is, if its file's name is right and no offset before it was skipped.
    pub(super) fn counted_offset(self, file: &File, row: usize) -> i64 {
        match self {
            Lenses | LensesByField => file.rows[file.rows.len() - 1].1 - (file.rows.len() - 1 - row) as i64,
            Secor => file.path[file.path.len() - 25..][..20].parse::<i64>().unwrap() + row as i64,
            _ => file.rows[0].1 + row as i64,
        }
    }

    /// One flush of a partition's offsets. A file of the same name replaces an older one.
    pub(super) fn flush(self, partition: usize, offsets: &[i64], random: &mut fastrand::Rng) -> Vec<File> {
        let mut folders: BTreeMap<u8, Vec<i64>> = BTreeMap::new();
        for &offset in offsets {
            // The folder follows from the record, so a restart puts it in the same one.
            let folder = fastrand::Rng::with_seed(offset.cast_unsigned()).u8(..4).min(1);
            folders.entry(if self.is_unbroken() { 0 } else { folder }).or_default().push(offset);
        }
        let file = |(folder, own): (u8, Vec<i64>)| {
            let (first, last) = (own[0], own[own.len() - 1]);
            let path = match self {
                Confluent => format!("t/partition={partition}/t+{partition}+{first:010}.json"),
                ConfluentByTime => format!("t/day={folder}/t+{partition}+{first:010}.json"),
                Hdfs => format!("t/partition={partition}/t+{partition}+{first:010}+{last:010}.json"),
                Aiven => format!("t-{partition}-{first}"),
                Lenses => format!("t/{partition}/{last:012}_1_2.json"),
                LensesByField => format!("kind={folder}/t({partition}_{last:012}_1_2).json"),
                Secor => format!("t/dt={folder}/1_{partition}_{:020}.json", offsets[0]),
                Spark => format!("part-{:016x}.json", random.u64(..)),
            };
            File { path, rows: own.into_iter().map(|offset| (partition, offset)).collect() }
        };
        folders.into_iter().map(file).collect()
    }

    pub(super) fn content(self, file: &File, topic: &Topic, has_offsets: bool) -> String {
        let line = |&(partition, offset): &(usize, i64)| {
            let value = topic.message(partition, offset);
            match (self, has_offsets) {
                (Aiven, false) => BASE64.encode(value),
                (_, false) => value,
                (Aiven, true) => format!(r#"{{"value":{value},"offset":{offset}}}"#),
                (Lenses | LensesByField, true) => {
                    format!(
                        r#"{{"value":{value},"metadata":{{"topic":"t","partition":{partition},"offset":{offset}}}}}"#
                    )
                }
                (_, true) => format!(r#"{{"topic":"t","partition":{partition},"offset":{offset},"value":{value}}}"#),
            }
        };
        let end = if self == Aiven { "" } else { "\n" };
        file.rows.iter().map(line).collect::<Vec<_>>().join("\n") + end
    }
}
