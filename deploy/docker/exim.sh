#!/bin/sh
# Runs Exim and its tracker. Exim logs only to files, so copy them to the container's log and rotate them.
set -eu
cd /srv/twinseal
python -m twinseal_deploy.runtime.exim_spool spool
touch log/mainlog
tail --quiet --lines 0 --follow=name --retry log/mainlog log/paniclog 2>/dev/null &
while sleep 3600; do
  find log -name '*log' -size +50M -exec mv {} {}.old ';'
  exim_tidydb "$PWD/spool" retry >/dev/null 2>&1 || true
done &
# `admin upgrade --write` adds tracker.toml to a site of an earlier release.
while [ -f tracker.toml ]; do twinseal tracker || true; sleep 5; done &
exec exim4 -C "$PWD/exim.conf" -bdf -q15s
