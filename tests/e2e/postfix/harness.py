"""The Postfix configuration, added to Debian's stock files as docs/admins/install.md says."""

import re
import shlex
import time

from support.internet import send_from_host
from support.mail import build_sample_message
from support.sandbox import wait_until

ALICE, BOB, FAY = "alice@example.org", "bob@example.org", "fay@c.test"
DAN, PAT = "dan@second.example", "pat@example.org"
DEBIAN = """\
useradd --system postfix; groupadd --system postdrop
useradd --system dovecot; useradd --system dovenull
chgrp postdrop /usr/sbin/postdrop /usr/sbin/postqueue
chmod g+s /usr/sbin/postdrop /usr/sbin/postqueue
cd /etc/postfix; install -d -o postfix /var/lib/postfix; mkdir -p /var/spool/postfix /var/mail
cp /usr/share/postfix/main.cf.debian main.cf; cp /usr/share/postfix/master.cf.dist master.cf
: >dynamicmaps.cf
postconf -F '*/*/chroot = n'
sed -i -E 's/^(pickup|qmgr) +unix/\\1 fifo/' master.cf  # as on a site that has run for years
postconf myhostname=mail.example.org mydestination=example.org,localhost,mail.example.org \\
  inet_protocols=ipv4 \\
  alias_maps=hash:/etc/aliases maillog_file=/var/log/mail.log \\
  smtpd_sasl_type=dovecot smtpd_sasl_path=inet:127.0.0.1:12345 smtpd_sasl_auth_enable=yes \\
  smtpd_tls_security_level=may smtpd_tls_chain_files=/etc/postfix/mail.key,/etc/postfix/mail.crt
for user in alice bob kim lee pat; do useradd -m $user; done
cat >/etc/aliases <<END
postmaster: root
root: lee
team: :include:/etc/team
kim: kim, bob
pat: pat, lee
to-pat: pat
mixed: bob, "|cat >>/tmp/tickets"
list: bob, ghost
owner-list: lee
to-table: x@table.test
support: bob, tickets
tickets: "|cat >>/tmp/tickets"
END
printf 'Bob <bob>\\n# and\\nlee\\n' >/etc/team
printf 'dan@second.example lee\\nall@second.example team\\n' >virtual
printf 'old@c.test bob\\nmoved@c.test erin@c.test\\n' >>virtual
postalias /etc/aliases; postmap virtual
postconf virtual_alias_domains=second.example virtual_alias_maps=hash:/etc/postfix/virtual \\
  'relayhost=[relay.test]' home_mailbox=Maildir/
postconf myorigin=mail.example.org milter_protocol=2 \\
  smtpd_milter_maps=inline:{127.0.0.1=unix:twinseal/milter}
postconf -M 'submission/inet = submission inet n - n - - smtpd'
cat >/etc/dovecot/dovecot.conf <<END
protocols =
ssl = no
passdb {
  driver = passwd-file
  args = scheme=PLAIN /etc/dovecot/users
}
service auth {
  inet_listener {
    port = 12345
  }
}
END
"""


class MailHarness:
    def __init__(self, host):
        self.host, self.machine, self.internet = host, host.machine, host.internet
        self.mx = host.hosts["internet"], host.address, 25

    def submit_message(self, author, *recipients, message=None, login=None):
        route, login = (self.host.hosts["staff"], self.host.address, 587), login or author
        send_from_host(
            *route,
            message or build_sample_message(author),
            *recipients,
            sender=author,
            login=(login, "password"),
        )
        self.wait_until_queue_empty()

    def receive_message(self, sender, *recipients):
        send_from_host(*self.mx, build_sample_message(sender), *recipients, sender=sender)
        self.wait_until_queue_empty()

    def wait_until_queue_empty(self):
        queues = ("maildrop", "incoming", "active", "deferred", "incoming", "active")
        spool = self.machine.get_path("/var/spool/postfix")
        wait_until(
            lambda: not any(p.is_file() for name in queues for p in (spool / name).rglob("*"))
        )

    def write_forward_file(self, user, text):
        path = f"/home/{user}/.forward"
        self.machine.run_shell(f"cat >{path}; chown {user} {path}", stdin=text.encode())

    def read_mailbox(self, user):
        return [
            path.read_bytes()
            for path in self.machine.get_path(f"/home/{user}").glob("Maildir/new/*")
        ]

    def apply_settings(self, *settings):
        self.machine.run_shell(f"postconf {shlex.join(settings)}")
        expires_at = time.monotonic() + 2.1  # the gateway caches Postfix's tables for 2 seconds
        self.host.run_script("systemctl restart postfix")
        time.sleep(max(0, expires_at - time.monotonic()))

    def get_relay(self, recipient):
        """The next hop of the last delivery to `recipient`, as Postfix logs it."""
        pattern = rf"to=<{recipient}>, relay=([\w.-]+)\[\d.* status=sent"
        return wait_until(
            lambda: re.findall(pattern, self.machine.get_path("/var/log/mail.log").read_text())
        )[-1]
