//! What a wrong job file says.

use crate::command::*;

const KAFKA: &str = "[[source]]\ntype = 'kafka'\nbrokers = '127.0.0.1:1'\ntopics = ['t']\n";

#[test]
fn a_wrong_job_file_exits_2_and_names_the_setting_but_no_secret() {
    let cases: &[(&[&str], &[&str])] = &[
        (&[""], &["no [[source]]"]),
        (&["paralelism = 2\n", FILES], &["paralelism is not a known key", "did you mean `parallelism`"]),
        (&["parallelism = 0\n", FILES], &["parallelism is 0"]),
        (&["[[source]]\ntype = 'file'"], &["source 1: type is \"file\"", "\"files\""]),
        (&["[[source]]\ntype = 'files'\nuri = 'x'"], &["uri is not a known key", "did you mean `url`"]),
        (&["[source]\ntype = 'files'"], &["[[source]]"]),
        (&[FILES, "format = 'orc'"], &["`orc` is not a file format"]),
        (&[FILES, "layout = 'confluent'"], &["type = \"archive\""]),
        (&[FILES, "columns = { ofset = 'o' }"], &["columns.ofset"]),
        (&[FILES, "[value]\nformat = 'protobuf'\nmessage = 'a.B'"], &["value.message", ".proto file"]),
        (&[FILES, "[value]\nfields = { id = 'integer' }"], &["value.fields.id", "int64"]),
        (&[FILES, "[value]\nfields = { id = 'int64' }\ntimestamp_field = 'at'"], &["timestamp_field is `at`"]),
        (&[FILES, "[handoff]\naccept = ['t/2']"], &["handoff.accept", "orders/2:60-69"]),
        (&[FILES, "[handoff]\nat = 2026-01-05T10:00:00Z"], &["handoff.at needs"]),
        (&[FILES, "[checkpoint]\nurl = 'state'\ninterval = 10"], &["checkpoint.interval must be a duration"]),
        (&["rate = '20MB'\n", FILES], &["rate: `20MB` is not a rate"]),
        (&["rate = 500\n", FILES], &["rate must be a rate such as", "records/s"]),
        (&[FILES, KAFKA, "start = 'latest'\n[handoff]\nat = 'newest'"], &["source 2: `start` and handoff.at"]),
        (&[&KAFKA.replace("127", "kafka://127")], &["`brokers` must be", "leave out any kafka://"]),
        (&[&KAFKA.replace(":1'", ":1/t'")], &["`brokers` must be"]),
        (&["\u{feff}[[source]]\n\u{a0}type = 'files'"], &["line 2: not valid TOML", "no-break"]),
        (&["[[source]]\ntype\u{200b} = 'files'"], &["line 2: not valid TOML", "invisible"]),
        (&[KAFKA, "options = { 'sasl.password' = “hunter2” }"], &["line 5: not valid TOML", "curly quote"]),
        (&[FILES, "[sink]\nurl = 'out'"], &["sink.type is missing"]),
        (&[FILES, "[sink]\ntype = 'files'"], &["sink.url is missing"]),
        (&[FILES, "[sink]\ntype = 'files'\nurl = 'out'\nformat = 'csv'"], &["sink.format", "\"jsonl\""]),
        (&[FILES, "[sink]\ntype = 'files'\nurl = 'out'\nroll = '9GB'"], &["`roll` must be", "4 GiB"]),
        (&[FILES, "[sink]\ntype = 'files'\nurl = 'out'\npartition_by = 'key'"], &["sink.partition_by", "\"date\""]),
        (&[FILES, "[sink]\ntype = 'files'\nurl = 's3://ann:hunter2@127.0.0.1/x'"], &["password"]),
        (&[FILES, "[sink]\ntype = 'kafka'\nbrokers = '127.0.0.1:1'\ntopics = ['t']"], &["did you mean `topic`"]),
        (&[FILES, "[sink]\ntype = 'kafka'\nbrokers = '127.0.0.1:1'\ntopic = '../t'"], &["sink: ", "../t"]),
        (&[FILES, "[event_time]\nmax_drift = '1s'"], &["event_time.delay is missing"]),
        (&[FILES, "[event_time]\ndelay = '1s'\nidle_after = '0s'"], &["`idle_after` must be at least"]),
        (&[FILES, "forget_after = '1h'"], &["`forget_after` needs `watch`"]),
        (&[FILES, "watch = '1s'\n", KAFKA], &["never ends"]),
        (&[KAFKA, "partitions = ['t']"], &["partitions has \"t\"", "orders/2"]),
        (&[KAFKA, "partitions = ['t/0']"], &["one of `topics`, `partitions` and `pattern`"]),
        (&[KAFKA, "drop_deleted_topics = true"], &["needs a `pattern`"]),
        (&[KAFKA, "commit_group = ''"], &["`commit_group` is empty"]),
        (&[KAFKA, FILES], &["never ends"]),
        (&[KAFKA, "start = 'previous'"], &["the first source"]),
        (&[KAFKA, "start = 'yesterday'"], &["source 1: start", "earliest"]),
        (&[KAFKA, "start = 'committed'"], &["group is missing"]),
        (&[KAFKA, "options = { 'sasl.password' = '${UNSET_VARIABLE}' }"], &["UNSET_VARIABLE is not set"]),
        (&[KAFKA, "options = { 'sasl.passwd' = '${PASSWORD}' }"], &["sasl.passwd"]),
        (&[KAFKA, "options = { 'sasl.password' = hunter2 }"], &["line 5: not valid TOML"]),
        (&["[[source]]\ntype = 'files'\nurl = 'ftp://ann:hunter2@127.0.0.1/x'"], &["password"]),
    ];
    for (job, messages) in cases {
        let outcome = Project::new().write("job.toml", job.concat()).run("run job.toml").expect(2, messages);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    Project::new().run("run none.toml").expect(2, &["none.toml"]);
}

#[test]
fn a_job_file_may_have_a_bom_crlf_and_variables() {
    let project = Project::new();
    project
        .write("hunter2/a.jsonl", order(0, 0))
        .write("job.toml", format!("\u{feff}{}", FILES.replace("lake", "${PASSWORD}").replace('\n', "\r\n")));
    assert_eq!(project.run("run job.toml").expect(0, &[]).places(), [(0, 0)]);
}

#[test]
fn every_job_file_in_the_manual_is_valid() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = ["docs", "docs/guides"].map(|folder| std::fs::read_dir(root.join(folder)).unwrap());
    let pages = pages.into_iter().flatten().map(|page| page.unwrap().path()).filter(|page| page.is_file());
    let pages = pages.chain([root.join("README.md")]);
    let (project, mut count) = (Project::new(), 0);
    project.write("order.avsc", r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#);
    project.write("order.proto", "syntax = 'proto3'; package shop; message Order { int64 id = 1; }");
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        for job in text
            .split("```toml\n")
            .skip(1)
            .filter_map(|rest| rest.split("```").next())
            .filter(|job| !job.contains("dependencies]") && !job.contains("\"kubernetes\""))
        {
            // Parsing connects to nothing, and `$${` keeps a variable's name as text.
            let text = job.replace("${STOP}", "never").replace("${", "$${");
            let parsed = hybrid_source_connectors::job::Job::parse(&text, project.path());
            assert!(parsed.is_ok(), "{}: {:?}\n{job}", page.display(), parsed.err());
            count += 1;
        }
    }
    assert!(count >= 4);
}
