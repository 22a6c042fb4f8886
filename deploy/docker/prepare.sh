#!/bin/sh
# Creates the image's account, and the directories from which new volumes inherit their owner.
set -eu
groupadd --gid 10001 twinseal
useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin twinseal
for directory in /srv/twinseal /srv/alertmanager /srv/prometheus /testbed; do
  install -d -o twinseal -g twinseal "$directory"
done
for name in cache data links log mail spool; do
  install -d -o twinseal -g twinseal "/srv/twinseal/$name"
done
for name in alertmanager dovecot exim gateway grafana keyserver postgres prometheus; do
  install -d -o twinseal -g twinseal "/srv/copies/$name"
done
chmod u-s /usr/sbin/exim4
# Installing Dovecot makes this key, and every copy of the image would share it.
rm -f /etc/ssl/private/ssl-cert-snakeoil.key
