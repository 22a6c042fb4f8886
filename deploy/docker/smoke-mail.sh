#!/bin/sh
# Runs in the admin container. Sends a message by SMTP, fetches it by IMAP, and opens it.
set -eu
site=$PWD
work=$(mktemp -d)
domain=$(twinseal users list | sed -n 's/^keyserver@//p')
address="smoke@$domain"
password=$(twinseal container admin users add "$address" </dev/null | sed -n 's/^Password: *//p')
twinseal keygen "$address" -o "$work/me.key" --no-passphrase >/dev/null
twinseal keys import "$work/me.key.pub"

printf 'From: %s\r\nTo: %s\r\nSubject: Smoke\r\n\r\nA secret.\r\n' "$address" "$address" \
  >"$work/sent"
run_curl() {
  curl --silent --show-error --noproxy '*' --user "$address:$password" --ssl-reqd "$@"
}
run_curl --cacert "$site/hop.crt" smtp://exim:587 --mail-from "$address" --mail-rcpt "$address" \
  -T "$work/sent"
for _ in $(seq 60); do
  run_curl --cacert "$site/ca.crt" --connect-to ::dovecot: -o "$work/received" \
    "imaps://mail.$domain/INBOX;MAILINDEX=1" 2>/dev/null && break
  sleep 0.5
done

if grep -q 'A secret' "$work/received"; then
  echo "The message arrived unencrypted." >&2
  exit 1
fi
twinseal open --key "$work/me.key" --trust "$site/gateway.key.pub" -o "$work/opened" \
  "$work/received"
cmp "$work/sent" "$work/opened"
