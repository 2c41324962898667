//! The flags that each stand for a key of a job file. One table makes the flags, sets the keys and rewords advice.

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command};
use hybrid_source::{Error, Result};
use toml::{Table, Value};

use super::nested;
use Takes::{Choice, List, Nothing, Pair, Word, WordOrPairs};

pub(super) struct Flag {
    pub(super) name: &'static str,
    pub(super) key: &'static str,
    pub(super) takes: Takes,
    help: &'static str,
}

/// Each but the first has the name of its value.
#[derive(Clone, Copy)]
pub(super) enum Takes {
    /// It sets the key to this.
    Nothing(bool),
    Word(&'static str),
    Choice(&'static str, &'static [&'static str]),
    /// With commas, or by repeating the flag.
    List(&'static str),
    /// One entry of a table each time.
    Pair(&'static str),
    /// A word, or a whole table as `a=b,c=d`.
    WordOrPairs(&'static str),
}

const BOOL: Takes = Choice("BOOL", &["true", "false"]);
const LAYOUT: Takes =
    Choice("LAYOUT", &["confluent", "aiven", "lenses", "secor", "columns", "kcat", "console", "none"]);
const VALUE_FORMAT: Takes = Choice("FORMAT", &["bytes", "json", "connect-json", "avro", "protobuf"]);

const fn flag(name: &'static str, key: &'static str, takes: Takes, help: &'static str) -> Flag {
    Flag { name, key, takes, help }
}

#[rustfmt::skip]
const FILES: &[Flag] = &[
    flag("layout", "layout", LAYOUT, "confluent, aiven, lenses, secor, columns, kcat, console, or none for plain files [default: from the names]"),
    flag("layout-pattern", "layout.pattern", Word("REGEX"), "Names of your own, with the groups partition, topic, first and last"),
    flag("layout-rows", "layout.rows", Word("LAYOUT"), "With such names: the archiver that wrote the rows"),
    flag("topic", "topics", List("TOPIC"), "Read only this topic of an archive"),
    flag("file-format", "format", Word("FORMAT"), "parquet, jsonl, json, csv, tsv, avro, text, bytes, sequence or console [default: from the files]"),
    flag("bytes", "bytes", WordOrPairs("SPELLING"), "How text files spell keys and values: text, base64, or as in key=text,value=base64"),
    flag("column", "columns", Pair("ROLE=NAME"), "The column with the topic, partition, offset, timestamp, key, value or headers"),
    flag("header", "header", List("NAMES"), "The columns of CSV that has no header"),
    flag("delimiter", "delimiter", Word("CHARACTER"), "What separates the cells of CSV"),
    flag("null", "null", Word("TEXT"), "The CSV cell that is null"),
    flag("encode", "encode", Word("FORMAT"), "json turns columns into bytes"),
    flag("interleaved", "interleaved", BOOL, "Whether one partition's files may hold offsets between each other's"),
    flag("store-option", "options", Pair("KEY=VALUE"), "A setting of the cloud store, such as region=eu-west-1"),
    flag("catalog", "table.catalog", Word("URL"), "The Iceberg REST catalog in which the source is a table's name"),
    flag("table-version", "version", Word("VERSION"), "A Delta version, an Iceberg snapshot's id, or a time"),
];

#[rustfmt::skip]
const VALUES: &[Flag] = &[
    flag("value-format", "value.format", VALUE_FORMAT, "bytes, json, connect-json, avro or protobuf [default: json where the files hold decoded columns]"),
    flag("registry", "value.registry.url", Word("URL"), "The schema registry"),
    flag("schema", "value.schema", Word("FILE"), "An .avsc or .proto file, for messages with no registry"),
    flag("message", "value.message", Word("NAME"), "The message in that .proto file"),
    flag("field", "value.fields", Pair("NAME=TYPE"), "Declare a field. Others are left out, unless --infer is given"),
    flag("infer", "value.infer", Nothing(true), "Keep the fields that are not declared too"),
    flag("decimals", "value.decimals", Word("SPELLING"), "number, or base64 as Kafka Connect writes them"),
    flag("timestamp-field", "value.timestamp_field", Word("NAME"), "The field that gives a record's time"),
    flag("key-field", "value.key_field", Word("NAME"), "The field that fills in a missing key"),
];

#[rustfmt::skip]
const HANDOFF: &[Flag] = &[
    flag("sparse", "sparse", Nothing(true), "Offsets have holes, from transactions, compaction or a filter"),
    flag("compacted", "compacted", BOOL, "Whether the topic is compacted, where the broker does not say"),
    flag("handoff-at", "handoff.at", Word("TIME"), "For files with no offsets: where Kafka takes over, or newest"),
    flag("lookback", "handoff.lookback", Word("DURATION"), "How long before its own time a message may have been written"),
];

#[rustfmt::skip]
const RISKS: &[Flag] = &[
    flag("accept", "handoff.accept", List("OFFSETS"), "Go on without these, such as orders/2:60-69"),
    flag("on-gap", "handoff.on_gap", Choice("ACTION", &["fail", "skip"]), "skip accepts any gap"),
    flag("on-overlap", "handoff.on_overlap", Choice("ACTION", &["fail", "repeat"]), "repeat accepts duplicates where no exact cut exists"),
    flag("on-aborted", "handoff.on_aborted", Choice("ACTION", &["fail", "keep"]), "keep accepts aborted records in history"),
    flag("on-error", "value.on_error", Choice("ACTION", &["fail", "skip", "skip_all"]), "skip leaves out a few bad records, and skip_all any number"),
    flag("unordered", "unordered", Nothing(true), "Accept records out of offset order"),
    flag("no-verify", "handoff.verify", Nothing(false), "Accept a last record that differs from Kafka's"),
    flag("accept-updates", "accept_updates", Nothing(true), "Accept a table whose rows were updated in place"),
];

const GROUPS: [(&str, &[Flag]); 4] =
    [("Files", FILES), ("Values", VALUES), ("Handoff", HANDOFF), ("Accepting a risk", RISKS)];

pub(super) fn all() -> impl Iterator<Item = &'static Flag> {
    GROUPS.into_iter().flat_map(|(_, flags)| flags)
}

impl Flag {
    fn argument(&self) -> Arg {
        let argument = Arg::new(self.name).long(self.name).help(self.help);
        match self.takes {
            Nothing(_) => argument.action(ArgAction::SetTrue),
            Word(name) | WordOrPairs(name) => argument.value_name(name),
            Choice(name, words) => argument
                .value_name(name)
                .value_parser(PossibleValuesParser::new(words))
                .ignore_case(true)
                .hide_possible_values(true),
            List(name) => argument.value_name(name).action(ArgAction::Append).value_delimiter(','),
            Pair(name) => argument.value_name(name).action(ArgAction::Append),
        }
    }

    /// No message has a value, which may be a password.
    fn value(&self, words: &[String]) -> Result<Value> {
        let entry = |pair: &str| match pair.split_once('=') {
            Some((key, value)) => Ok((key.to_owned(), value.into())),
            None => Err(Error::config(format!("--{} takes a name, `=` and a value", self.name))),
        };
        Ok(match (self.takes, words) {
            (Nothing(value), _) => value.into(),
            (List(_), _) => words.to_vec().into(),
            (Pair(_), _) => words.iter().map(|pair| entry(pair)).collect::<Result<Table>>()?.into(),
            (WordOrPairs(_), [pairs]) if pairs.contains('=') => {
                pairs.split(',').map(entry).collect::<Result<Table>>()?.into()
            }
            (Choice("BOOL", _), [word]) => word.eq_ignore_ascii_case("true").into(),
            _ => words.concat().into(),
        })
    }
}

/// Those that a command line has, each with its words.
pub(crate) struct KeyFlags(Vec<(&'static Flag, Vec<String>)>);

impl KeyFlags {
    /// Each flag's name, and the line of a job file that it stands for.
    pub(super) fn given(&self) -> Result<Vec<(&'static str, Table)>> {
        self.0.iter().map(|(flag, words)| Ok((flag.name, nested(flag.key, flag.value(words)?)))).collect()
    }
}

impl clap::FromArgMatches for KeyFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let words = |flag: &Flag| match flag.takes {
            Nothing(_) => matches.get_flag(flag.name).then(Vec::new),
            _ => matches.get_many::<String>(flag.name).map(|words| words.cloned().collect()),
        };
        Ok(Self(all().filter_map(|flag| Some((flag, words(flag)?))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl clap::Args for KeyFlags {
    fn augment_args(mut command: Command) -> Command {
        for (heading, flags) in GROUPS {
            command = command.args(flags.iter().map(|flag| flag.argument().help_heading(heading)));
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
