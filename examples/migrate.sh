#!/bin/sh
# Moves a topic, with history that Kafka no longer holds, to another topic or cluster.
# It keeps its job files, the archive and the checkpoints in the current folder.
# A step that was interrupted can be run again. docs/migration.md explains them.
#
#   export OLD_BROKERS=old:9092 OLD_TOPIC=orders NEW_BROKERS=new:9092 NEW_TOPIC=orders
#   export SPARSE=true        only if the topic has transactions or is compacted
#
#   migrate.sh archive        writes what the old topic holds now to lake/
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

copy() {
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
    exec hybrid run copy.toml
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
    "follow 1") copy never ;;
    "finish 1") copy latest ;;
    "group 2") group "$2" ;;
    *) echo "usage: migrate.sh archive | follow | finish | group NAME" >&2; exit 2 ;;
esac
