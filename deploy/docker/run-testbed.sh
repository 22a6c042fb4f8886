#!/bin/sh
# Needs Docker. Runs a load test on the testbed's three containers, copies the report into a new
# directory of the checkout, and removes the containers. Arguments go to `twinseal loadtest`.
set -eu
cd "$(dirname "$0")/../.."
report_directory=loadtest-$(date +%Y%m%d-%H%M%S)
trap 'docker compose --profile testbed rm --stop --force testbed-server testbed-reader' EXIT

docker compose --profile testbed build testbed-server
status=0
docker compose run --rm testbed-sender -o "$report_directory" "$@" || status=$?
# A test that did not pass has status 3 and a report. Through tar, the files belong to the caller.
if [ $status = 0 ] || [ $status = 3 ]; then
  docker compose run --rm -T --no-deps --entrypoint tar testbed-sender -c "$report_directory" |
    tar -x --no-same-owner
  echo "The report is $PWD/$report_directory/report.html"
fi
exit $status
