#!/bin/sh
# The last steps of a migration, for when its producers and consumers have stopped. docs/guides/migrate.md has the
# job, whose Kafka source has stop = "${STOP}". If this fails or is interrupted, it can be run again.
set -eu
job="${1:?usage: migrate.sh JOB [GROUP...]}"
shift

STOP=latest
export STOP
hybrid run "$job"
hybrid verify "$job" --json > verified.json
if grep -q '"behind":[1-9]' verified.json; then
    echo "A producer is still writing, or wrote after the last stop. Stop it, let the job follow for a moment with STOP=never, and try again." >&2
    exit 1
fi
hybrid groups "$job" --apply -- "$@"
