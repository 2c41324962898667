#!/bin/sh
# Moves a topic, with history that Kafka no longer holds, to another topic or cluster.
# It keeps its job files, the archive and the checkpoints in the current folder.
# A step that was interrupted can be run again. docs/migration.md explains them.
#
#   export OLD_BROKERS=old:9092 OLD_TOPIC=orders NEW_BROKERS=new:9092 NEW_TOPIC=orders
#   export SPARSE=true        only if the topic has transactions or is compacted
#
#   migrate.sh archive        writes what the old topic holds now to lake/
#   migrate.sh check          shows the handoff, and writes nothing to the new topic
#   migrate.sh follow         copies the archive and then the live topic, until it is stopped
#   migrate.sh finish         copies the rest, once the producers have stopped
#   migrate.sh group NAME     puts a consumer group at the end of the new topic
set -eu
export SPARSE="${SPARSE:-false}" FORMAT="${FORMAT:-parquet}"

archive() {
    cat > archive.toml <<'TOML'
[[source]]
type = "kafka"
brokers = "${OLD_BROKERS}"
topics = ["${OLD_TOPIC}"]
stop = "latest"

[sink]
type = "files"
url = "lake"
format = "${FORMAT}"

[checkpoint]
url = "state/archive"
TOML
    exec hybrid run archive.toml
}

write_copy() {
    export STOP="$1"
    cat > copy.toml <<'TOML'
[[source]]
type = "archive"
url = "lake"
sparse = "${SPARSE}"

[[source]]
type = "kafka"
brokers = "${OLD_BROKERS}"
topics = ["${OLD_TOPIC}"]
stop = "${STOP}"

[sink]
type = "kafka"
brokers = "${NEW_BROKERS}"
topic = "${NEW_TOPIC}"

[checkpoint]
url = "state/copy"
interval = "1s"
TOML
}

# A second run adds nothing, but says whether the old topic has grown past the stop.
finish() {
    hybrid run copy.toml
    if hybrid run copy.toml 2>&1 | grep "past the job's stop" >&2; then
        echo "A producer is still writing. Stop it, and run follow and finish again." >&2
        exit 1
    fi
}

group() {
    export GROUP="$1"
    cat > group.toml <<'TOML'
[[source]]
type = "kafka"
brokers = "${NEW_BROKERS}"
topics = ["${NEW_TOPIC}"]
start = "latest"
stop = "latest"
commit_group = "${GROUP}"
TOML
    exec hybrid run group.toml > /dev/null
}

case "${1:-} $#" in
    "archive 1") archive ;;
    "check 1") write_copy never; exec hybrid check copy.toml ;;
    "follow 1") write_copy never; exec hybrid run copy.toml ;;
    "finish 1") write_copy latest; finish ;;
    "group 2") group "$2" ;;
    *) echo "usage: migrate.sh archive | check | follow | finish | group NAME" >&2; exit 2 ;;
esac
