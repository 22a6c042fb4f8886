"""Debian's stock Exim with logins, aliases and a content check, and Twinseal's drop-ins."""

from contextlib import contextmanager

from support.host import build_debian_exim_script, create_host, read_doc_commands
from support.internet import send_from_host
from support.keys import make_key
from support.mail import (
    build_sample_message,
    seal_bytes,
)
from support.sandbox import wait_until
from twinseal.container.stanzas import Recipient
from twinseal.keys.files import load_public_key

ALICE, BOB, ERIN, FAY = "alice@example.org", "bob@example.org", "erin@c.test", "fay@c.test"
DEBIAN = build_debian_exim_script("mail.example.org", "example.org", "second.example")
DEBIAN += """\
useradd -m alice; useradd -m bob
echo 'dan: Dan.D@example.org' >>/etc/email-addresses
printf 'postmaster: bob\\nteam: alice, bob\\nsales: bob+sales\\n' >/etc/aliases
cat >conf.d/main/00_local <<END
CHECK_DATA_LOCAL_ACL_FILE = /etc/exim4/content
MESSAGE_SIZE_LIMIT = 2M
MAIN_TLS_ENABLE = yes
DKIM_DOMAIN = example.org
DKIM_SELECTOR = site
DKIM_PRIVATE_KEY = /etc/exim4/dkim.key
END
echo 'smtp_accept_max = 40' >conf.d/main/04_local
printf 'deny regex = EICAR\\n  message = a virus\\n' >content
openssl genrsa -traditional -out dkim.key 2048 2>/dev/null; chown Debian-exim dkim.key
sed -i 's/^  check_local_user/  local_part_suffix = +*\\n  local_part_suffix_optional\\n&/' \\
  conf.d/router/[69]00*
cat >conf.d/auth/40_local <<'END'
plain_server:
  driver = plaintext
  public_name = PLAIN
  server_prompts = :
  server_condition = ${if eq{$auth3}{password}}
  server_set_id = $auth2
END
update-exim4.conf
systemctl start exim4
"""


class MailHarness:
    def __init__(self, host):
        self.host, self.machine, self.internet = host, host.machine, host.internet

    def submit_message(self, author, *recipients, message=None, login=None):
        message, login = (
            message or build_sample_message(author),
            (login or author.partition("@")[0], "password"),
        )
        self._send_and_wait("staff", message, *recipients, sender=author, login=login)

    def receive_message(self, message, *recipients, sender=FAY):
        self._send_and_wait("internet", message, *recipients, sender=sender)

    def _send_and_wait(self, source, *arguments, **options):
        send_from_host(self.host.hosts[source], self.host.address, 25, *arguments, **options)
        self.wait_until_queue_empty()

    def wait_until_queue_empty(self):
        wait_until(lambda: not any(self.machine.get_path("/var/spool/exim4").glob("input/*-D")))

    def pop_messages(self, address):
        if address.endswith("c.test"):
            messages = self.internet.get_messages(address)
            self.internet.received = [e for e in self.internet.received if e[0] != address]
            return messages
        paths = list(
            self.machine.get_path(f"/home/{address.partition('@')[0]}").glob("Maildir/new/*")
        )
        return [(path.read_bytes(), path.unlink())[0] for path in paths]

    def seal_to_gateway(self, message, address):
        key = load_public_key(self.machine.get_path("/srv/twinseal/gateway.key.pub"))
        return seal_bytes(message, make_key(FAY), Recipient.of(key, address))

    def write_forward_file(self, name, target):
        self.machine.run_shell(
            f"echo '{target}' >/home/{name}/.forward; chown {name} /home/{name}/.forward"
        )


@contextmanager
def install_on_debian_exim(directory):
    with create_host(directory) as host:
        host.internet.issue_certificate("mail.example.org").save_files(
            host.machine.get_path("/etc/exim4"), "exim"
        )
        host.run_script("chown Debian-exim /etc/exim4/exim.key\n" + DEBIAN)
        host.internet.dns.records["example.org", "MX"] = "10 mail.example.org."
        init, drop_ins = read_doc_commands("An existing Exim")
        for script in (init, *read_doc_commands("Starting the services"), drop_ins):
            host.run_script(script)
        host.publish_dns()
        host.machine.get_path("/srv/twinseal/pinned/fay.pub").write_text(make_key(FAY).public.text)
        yield MailHarness(host)
