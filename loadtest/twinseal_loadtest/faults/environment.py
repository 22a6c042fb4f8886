"""The campaign's keys, groups and rules, and the start of its sandbox."""

import base64
import os
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import psutil

from twinseal.access_code import AccessCode
from twinseal.accounts.admin import AccountAdminClient
from twinseal.address import get_domain
from twinseal.directory.client import DirectoryClient
from twinseal.directory.openpgp import OpenPgpRecord, Source, get_domain_pattern
from twinseal.directory.owner import sign_request
from twinseal.directory.replies import GRANT_ACTION
from twinseal.directory.settings import AdminSettings
from twinseal.keys.files import load_keyring
from twinseal.keys.secret import SecretKey
from twinseal_loadtest.faults import accounts
from twinseal_loadtest.faults.sandbox import FaultSandbox
from twinseal_loadtest.faults.smime import create_smime_parties
from twinseal_loadtest.testbed.network import NoNamespacesError, unshare_network_and_mounts
from twinseal_sandbox.layout import HOME
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import TWINSEAL
from twinseal_sandbox.sandbox import Sandbox

# These faults need private network and mount namespaces.
NETWORK_CUT, DISK_FULL = "the network is cut", "a spool disk fills"
STORE_FULL = "the link store's disk fills during an upload"
LONG_OUTAGE = "a gateway is down for six days"
# Only a stalled system reaches this timeout, so it is long enough for an overloaded machine.
STALL_TIMEOUT_SECONDS = 600
_REQUEST_TIMEOUT_SECONDS = 300


class FaultEnvironment:
    """The keys, groups and rules of the campaign, in a running `sandbox`."""

    def __init__(self, sandbox: FaultSandbox, skipped: dict[str, str], stack: ExitStack) -> None:
        self.sandbox = sandbox
        self.skipped = skipped  # recipient or fault that is unavailable here -> reason
        self.pin = sandbox.get_pin()
        self.directory = DirectoryClient(self.pin)
        tls = HTTPSHandler(context=ssl.create_default_context(cadata=self.pin.ca))
        self._opener = build_opener(ProxyHandler({}), tls)
        self._import_group()
        for address in (accounts.ALIAS_MEMBER, accounts.MEMBER_WITH_KEY):
            sandbox.enrol_user(address)
        self.keys = self._load_keys()
        self.code = AccessCode.generate()  # as the author's add-on makes one
        if self.directory.get_document().reader:
            self._grant_replies()
        else:
            reason = "access codes need the reader (make addon)"
            skipped |= dict.fromkeys(accounts.NEEDS_READER, reason)
        # The public OpenPGP key of INCOMING.
        self.incoming_key_path = sandbox.directory / "incoming.pgp"
        if sandbox.home.has_gnupg:
            self.incoming_key_path.write_bytes(_add_openpgp_keys(sandbox))
            stack.callback(_stop_gnupg_agent, sandbox.gnupg_home)
        else:
            reason = "GnuPG is not installed"
            skipped |= dict.fromkeys([accounts.OPENPGP, accounts.DOMAIN_KEY], reason)
        web_endpoint = sandbox.web_endpoint
        sandbox.nameserver.records[get_domain(accounts.SILENT_WKD), "A"] = web_endpoint.host
        self.smime = create_smime_parties(
            sandbox, accounts.SMIME, accounts.SILENT_OCSP, web_endpoint, accounts.INCOMING
        )
        self._restart_gateway()

    def fetch_url(self, path: str, body: bytes | None = None) -> bytes:
        """Send a request to the key server as the reader does. Raises `OSError`."""
        request = Request(self.pin.url + path, body, {"Content-Type": "application/json"})
        with self._opener.open(request, timeout=_REQUEST_TIMEOUT_SECONDS) as response:
            return bytes(response.read())

    def find_relays(self, domain: str) -> list[psutil.Process]:
        """The precheck relay of `domain`. It is nobody's child, but its argument is unique."""
        socket_path = str(self.sandbox.sites[domain].directory / "spool/precheck.socket")
        processes = psutil.process_iter(["cmdline"])
        return [each for each in processes if socket_path in (each.info["cmdline"] or ())]

    def _import_group(self) -> None:
        members = accounts.MEMBERS[accounts.GROUP]
        rows = ["Email,Type,Members", f"{accounts.GROUP},group,{';'.join(members)}"]
        rows += [f"{each},user," for each in members if get_domain(each) == HOME]
        settings = AdminSettings.load(self.sandbox.home.directory / "admin.toml")
        AccountAdminClient(settings).import_csv("\n".join(rows))

    def _load_keys(self) -> dict[str, SecretKey]:
        """Return every recipient's secret key. Those of external recipients are new, and pinned."""
        pinned = (accounts.PINNED, accounts.FORWARDED_TO, accounts.EXTERNAL_MEMBER)
        keys = {address: SecretKey.generate(address) for address in (*pinned, accounts.ARCHIVE)}
        for address, key in keys.items():
            (self.sandbox.home.directory / f"pinned/{address}.pub").write_text(key.public.text)
        users = self.sandbox.users.values()
        return keys | {user.address: load_keyring(user.key).current for user in users if user.key}

    def _grant_replies(self) -> None:
        key, handle = self.keys[accounts.AUTHOR], self.code.handle
        check = sign_request(key, "code-check", handles=[handle])
        self.directory.transport.post_update("/v1/codes/checks", check)
        addresses = [accounts.OWN_KEY, accounts.NO_KEY_INSIDE]
        holders = {handle: accounts.CODE_HOLDER}
        grant = sign_request(key, GRANT_ACTION, holders=holders, addresses=addresses)
        self.directory.transport.post_update("/v1/replies/grants", grant)

    def _restart_gateway(self) -> None:
        """With the rules. A start also loads the new keys, which a reload need not."""
        sandbox, archive = self.sandbox, accounts.ARCHIVE
        journal = {"address": archive, "key": f"pinned/{archive}.pub"}
        rules: list[dict[str, object]] = [
            {"to": [accounts.TAGGED_ONLY, accounts.SILENT_WKD], "without_key": "plain"},
            {"to": list(accounts.JOURNALLED), "origin": "submitted", "journal": journal},
        ]
        if accounts.BY_CODE not in self.skipped:
            rules.append({"to": accounts.BY_CODE, "without_key": "code"})
            rules.append({"to": accounts.BY_LINK, "without_key": "code", "link": "always"})
        with sandbox.edit_gateway_settings() as settings:
            settings["rule"] = rules
        cache = sandbox.home.directory / "cache"
        wait_until(
            lambda: any(accounts.GROUP in p.read_text() for p in cache.glob("accounts-*.json")),
            "the gateway's copy of the company directory",
            STALL_TIMEOUT_SECONDS,
        )
        sandbox.mtas[HOME].wait_until_idle(STALL_TIMEOUT_SECONDS)
        for user in sandbox.users.values():  # a failed enrolment leaves its mail
            for path in user.list_messages():
                path.unlink()
        sandbox.gateways[HOME].stop()
        sandbox.gateways[HOME].start(wait=False)
        sandbox.gateways[HOME].wait_until_ready(STALL_TIMEOUT_SECONDS)


@contextmanager
def start_fault_environment(mta: str, seed: int) -> Iterator[FaultEnvironment]:
    """Call before starting any thread. As root, it moves this process to private namespaces."""
    skipped = {}
    try:
        unshare_network_and_mounts()
    except NoNamespacesError as error:
        skipped = dict.fromkeys([NETWORK_CUT, DISK_FULL, STORE_FULL], str(error))
    if mta == "postfix":
        skipped[LONG_OUTAGE] = "on Postfix a systemd timer holds the queue"
    with ExitStack() as stack:
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="twinseal-faults-"))
        )
        directory.chmod(0o711)
        (directory / "tmp").mkdir()
        os.environ["TMPDIR"] = str(directory / "tmp")  # so that the audit searches temporary files
        sandbox = FaultSandbox(directory / "box", mta, stack.enter_context(ExitStack()), seed)
        sandbox.has_namespaces = DISK_FULL not in skipped
        stack.enter_context(sandbox)
        stack.callback(sandbox.tracker.stop)
        sandbox.tracker.start(wait=False)
        yield FaultEnvironment(sandbox, skipped, stack)


def _add_openpgp_keys(sandbox: Sandbox) -> bytes:
    """Import the key of OPENPGP as a domain key too, and return the public key of INCOMING."""
    admin, config = sandbox.create_admin_client(), sandbox.home.directory / "gateway.toml"
    (stored,) = admin.list_items("openpgp", address=accounts.OPENPGP)
    public, name = base64.b64decode(stored["public"]), get_domain_pattern(accounts.DOMAIN_KEY)
    record = OpenPgpRecord(name, stored["fingerprint"], Source.ADMIN, public)
    admin.post_update("openpgp/imports", record=record.to_json())
    command = [*TWINSEAL, "keys", "openpgp", "create", accounts.INCOMING, "--config", str(config)]
    subprocess.run(command, check=True, capture_output=True)
    return base64.b64decode(admin.list_items("openpgp", address=accounts.INCOMING)[0]["public"])


def _stop_gnupg_agent(home: Path) -> None:
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=False)
