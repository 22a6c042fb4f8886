"""A private Postfix with the configuration that `twinseal init` writes. It needs root."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from twinseal.io.polling import poll_until
from twinseal_deploy.site.model import Site
from twinseal_milter.tracker import postfix as tracked
from twinseal_sandbox.account import get_server_account
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import DEBIAN_ROOT, MailServer

# Accounts that every Debian has, in place of those that installing Postfix would make.
OWNER, _DROP_GROUP = "daemon", "mail"
_QUEUES = ("active", "bounce", "corrupt", "defer", "deferred", "flush", "hold", "incoming")
_FLUSH_INTERVAL_SECONDS = 2
_MAIN = """\
compatibility_level = 3.6
queue_directory = {queue}
data_directory = {home}/data
daemon_directory = {home}/lib/sbin
shlib_directory = {home}/lib
meta_directory = {home}
command_directory = {home}
import_environment = MAIL_CONFIG LD_LIBRARY_PATH
export_environment = MAIL_CONFIG LD_LIBRARY_PATH
mail_owner = {owner}
setgid_group = {drop_group}
maillog_file = {site.directory}/log/mainlog
maillog_file_prefixes = {site.directory}
myhostname = postfix.{site.domain}
myorigin = {site.domain}
mydestination =
relayhost = [localhost]:{relay.port}
mynetworks =
alias_maps =
local_header_rewrite_clients =
inet_protocols = ipv4
smtp_host_lookup = native
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
smtpd_client_connection_count_limit = 0
in_flow_delay = 0
queue_run_delay = 1s
minimal_backoff_time = 1s
maximal_backoff_time = 1s
recipient_delimiter = +
virtual_mailbox_domains = {site.domain}
virtual_mailbox_base = {site.directory}/mail
virtual_mailbox_limit = 0
message_size_limit = {site.sealed_message_bytes}
virtual_mailbox_maps = texthash:{home}/mailboxes
virtual_alias_maps = texthash:{home}/aliases
virtual_alias_domains =
virtual_uid_maps = static:{uid}
virtual_gid_maps = static:{gid}
smtpd_tls_cert_file = {site.directory}/tls.crt
smtpd_tls_key_file = {site.directory}/tls.key
smtpd_tls_security_level = may
smtp_tls_CAfile = {site.directory}/ca.crt
smtpd_sasl_type = dovecot
smtpd_sasl_path = inet:{sasl}
"""
_MASTER = """\
{site.mx} inet n - n - - smtpd
{site.submission} inet n - n - - smtpd -o smtpd_tls_security_level=encrypt
  -o smtpd_sasl_auth_enable=yes -o smtpd_relay_restrictions=permit_sasl_authenticated,reject
cleanup unix n - n - 0 cleanup
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
error unix - - n - - error
retry unix - - n - - error
local unix - n n - - local
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
showq unix n - n - - showq
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


def find_postfix() -> Path:
    """Return the root of the file tree that contains Postfix."""
    roots = [root for root in (DEBIAN_ROOT, Path("/")) if (root / "usr/lib/postfix/sbin").is_dir()]
    if not roots or os.getuid():
        raise SandboxError("this needs root, and Postfix: run `make tools` in the checkout")
    return roots[0]


class Postfix(MailServer):
    def __init__(self, root: Path, site: Site, sasl: object) -> None:
        self._site, self._home = site, site.directory / "postfix"
        home, self._queue = self._home, site.postfix_queue
        shutil.copytree(root / "usr/lib/postfix", home / "lib", dirs_exist_ok=True)
        for name in ("sendmail", "postdrop", "postconf", "postmap", "postqueue"):
            shutil.copy(root / "usr/sbin" / name, home)
        uid, gid = get_server_account()
        template_context = {
            "site": site,
            "home": home,
            "queue": self._queue,
            "sasl": sasl,
            "relay": site.routes["c.test"],
            "uid": uid,
            "gid": gid,
        }
        for name, base in (("main.cf", _MAIN), ("master.cf", _MASTER)):
            text = base.format(owner=OWNER, drop_group=_DROP_GROUP, **template_context)
            (home / name).write_text(text + site.render_template(f"postfix-{name}"))
        (home / "dynamicmaps.cf").touch()
        self._environment = {"MAIL_CONFIG": str(home), "LD_LIBRARY_PATH": str(home / "lib")}
        (home / "bin").mkdir(exist_ok=True)
        for name in ("postconf", "postmap"):  # for the gateway, which has no such environment
            arguments = ["env", *map("=".join, self._environment.items()), str(home / name)]
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(arguments)} "$@"\n')
            (home / "bin" / name).chmod(0o755)
        command = [f"{home}/lib/sbin/master", "-c", str(home), "-d"]
        log = site.directory / "log/postfix.log"
        super().__init__(command, site.submission, log, env=self._environment)

    def start(self, *, wait: bool = True) -> None:
        for path in [self._home, *self._home.rglob("*")]:
            if not path.is_socket():  # the gateway's sockets keep their group
                os.chown(path, 0, 0, follow_symlinks=False)
        (self._queue / "pid").mkdir(parents=True, exist_ok=True)
        names = (*_QUEUES, "saved", "trace", "private", "public", "maildrop")
        for directory in [self._home / "data", *(self._queue / name for name in names)]:
            directory.mkdir(mode=0o730, exist_ok=True)
            for path in [directory, *directory.rglob("*")]:
                shutil.chown(path, OWNER, _DROP_GROUP)
        self._write_tables()
        super().start(wait=wait)

    def reload(self) -> None:
        self.stop()
        self.start()

    def run_sendmail(self, *arguments: str, message: bytes) -> None:
        command = [str(self._home / "sendmail"), *arguments]
        subprocess.run(command, input=message, env=self._environment, check=True)

    def create_tracked_mta(self) -> tracked.Postfix:
        return tracked.Postfix([str(self._home / "postqueue")], None, env=self._environment)

    def wait_until_idle(self, timeout: float = 60) -> None:
        """Flush meanwhile: qmgr postpones a locked message until its next wakeup, in 300 s.

        With a backoff of one second, a retry can meet the lock of the attempt before it.
        """

        def check_queue_empty() -> bool:
            if poll_until(lambda: not self.get_queue_length(), _FLUSH_INTERVAL_SECONDS, 0.02):
                return True
            subprocess.run([self._home / "postqueue", "-f"], env=self._environment, check=True)
            return False

        wait_until(check_queue_empty, "an empty mail queue", timeout)

    def get_queue_length(self) -> int:
        names = ("maildrop", "incoming", "active", "deferred", "active", "incoming")
        return sum(len(files) for name in names for *_, files in os.walk(self._queue / name))

    def _write_tables(self) -> None:
        domain, directory = self._site.domain, self._site.directory
        names = ["postmaster", *(directory / "mailboxes").read_text("utf-8-sig").split()]
        (self._home / "mailboxes").write_text(
            "".join(f"{name}@{domain} {name}/\n" for name in names)
        )
        (self._home / "aliases").write_text(
            (directory / "aliases").read_text("utf-8-sig").replace(":", f"@{domain}")
        )
