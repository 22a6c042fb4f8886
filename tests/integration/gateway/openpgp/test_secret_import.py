"""`twinseal keys openpgp import-key`: a local user's existing secret key."""

import base64
import shutil
import ssl
import subprocess
import urllib.request

import pytest

from support.gateway import GatewayHarness
from support.keyserver import expect_refusal, run_key_server
from support.mail import SECRET_BODY, build_sample_message, contains_secret
from support.openpgp import (
    GNUPG_VERSIONS,
    build_pgp_mime_message,
    extract_ciphertext,
    find_gnupg,
    parse_message,
)
from support.programs import require_program, run_on_terminal, run_twinseal
from twinseal.directory.openpgp import compute_wkd_hash
from twinseal_gateway.methods.openpgp.key_packets import parse_keys
from twinseal_gateway.methods.openpgp.secret_import import prepare_secret_import
from twinseal_gateway.model import Origin

PASSPHRASE = "correct hörse"
PROTECTED = (f"--passphrase={PASSPHRASE}", "--s2k-count=65536")
IN_2020 = "--faked-system-time=20200101T000000!"
CORRESPONDENT = "paul@c.test"


class Site:
    """A key server, its site's files, and a correspondent who has GnuPG."""

    def __init__(self, server, gpg, directory):
        self.server, self.gpg, self.directory = server, gpg, directory
        self.gateway_count = 0
        self.version = "2.2"

    def get_arguments(self, address, data):
        (self.directory / "secret").write_bytes(data)
        config = self.server.site_directory / "import.toml"
        text = (self.server.site_directory / "gateway.toml").read_text()
        config.write_text(
            text.replace("[openpgp]", f'[openpgp]\ngpg = "{find_gnupg(self.version)}"')
        )
        options = ["-c", config, "--admin", self.server.site_directory / "admin.toml"]
        return ["keys", "openpgp", "import-key", address, self.directory / "secret", *options]

    def import_key(self, address, data, passphrase=None, expect=0):
        (self.directory / "passphrase").write_text(f"{passphrase}\r\n")
        options = ["--passphrase-file", self.directory / "passphrase"] if passphrase else []
        result = run_twinseal(*self.get_arguments(address, data), *options, expect=expect)
        return result.stdout.decode() + result.stderr

    def start_gateway(self, program=None):
        self.gateway_count += 1
        (directory := self.directory / f"gateway{self.gateway_count}").mkdir()
        return GatewayHarness(
            directory,
            domain_keys=[self.server.site_directory / "gateway.key"],
            keyserver=self.server.get_pin_settings(),
            cache=directory / "cache",
            openpgp={"wkd": False, "gpg": program or find_gnupg(self.version)},
        )

    def create_key(self, address):
        key = self.start_gateway().gateway.context.openpgp.get_signing_key(address, create=True)
        self.gpg.run_gpg("--import", stdin=key.public)
        return key.fingerprint

    def fetch_published_key(self, address):
        url = f"{self.server.pin.url}/.well-known/openpgpkey/a.test/hu/{compute_wkd_hash(address)}"
        context = ssl.create_default_context(cadata=self.server.pin.ca)
        with urllib.request.urlopen(url, context=context) as response:
            return response.read()

    def assert_decrypts(self, address, *keys, options=()):
        harness = self.start_gateway()
        for key in keys:
            armored = self.gpg.encrypt(b"\r\n" + SECRET_BODY, key, options=options)
            harness.send_message(
                build_pgp_mime_message(CORRESPONDENT, address, armored),
                address,
                origin=Origin.INBOUND,
            )
            assert contains_secret(harness.sent[0].data), key

    def send_message_from_user(self, address):
        """Return the message that the correspondent receives, and GnuPG's decryption status."""
        harness = self.start_gateway()
        assert harness.send_message(
            build_sample_message(address, CORRESPONDENT), CORRESPONDENT, sender=address
        ) == [250]
        decrypted = self.gpg.run_gpg("--decrypt", stdin=extract_ciphertext(harness.sent[0].data))
        assert contains_secret(decrypted.stdout)
        return parse_message(harness.sent[0].data), decrypted.stderr.decode()

    def assert_publishes_and_signs(self, address, key):
        message, status = self.send_message_from_user(address)
        assert "GOODSIG" in status
        assert status.split("VALIDSIG ")[1].split()[9] == key
        published = self.fetch_published_key(address)
        assert base64.b64decode(message["Autocrypt"].partition("keydata=")[2]) == published
        listing = self.gpg.run_gpg("--with-colons", "--show-keys", stdin=published).stdout.decode()
        assert (key in listing, listing.count("pub:"), listing.count("uid:")) == (True, 1, 1)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, gpg_2_5):
    directory, gpg = tmp_path_factory.mktemp("import"), gpg_2_5
    with run_key_server(directory / "site") as server:
        (directory / "public").write_bytes(gpg.export_public_key(gpg.generate_key(CORRESPONDENT)))
        admin_file = server.site_directory / "admin.toml"
        run_twinseal(
            "keys", "openpgp", "import", "c.test", directory / "public", "--admin", admin_file
        )
        yield Site(server, gpg, directory)


@pytest.fixture
def site(shared_site):
    shared_site.version = "2.2"
    return shared_site


@pytest.fixture
def user(site):
    return site.server.create_mailbox()


@pytest.mark.parametrize("version", GNUPG_VERSIONS)
def test_imported_key_is_published_and_signs_and_generated_key_still_decrypts(site, user, version):
    site.version, gpg = version, site.gpg
    generated, key = site.create_key(user), gpg.generate_key(user, *PROTECTED)
    gpg.run_gpg(*PROTECTED, "--quick-add-uid", key, "Private <home@elsewhere.test>")
    secret = gpg.export_secret(key, *PROTECTED, "--armor")
    assert "does not unlock" in site.import_key(user, secret, "wrong", expect=1)
    site.assert_publishes_and_signs(user, generated)

    assert site.import_key(user, secret.decode().encode("utf-16"), PASSPHRASE).splitlines() == [
        f"{user} has the key {key}",
        f"{generated} is kept for decrypting only: it has been replaced",
    ]
    site.assert_publishes_and_signs(user, key)
    site.assert_decrypts(user, key, generated)


def test_import_prompts_for_passphrase(site, user):
    key = site.gpg.generate_key(user, *PROTECTED)
    secret = site.gpg.export_secret(key, *PROTECTED)
    assert "--passphrase-file" in site.import_key(user, secret, expect=2)
    output = run_on_terminal(*site.get_arguments(user, secret), answers=[PASSPHRASE])
    assert (key in output, PASSPHRASE in output) == (True, False)


def test_key_server_stores_secret_key_only_encrypted(site, user):
    secret = site.gpg.export_secret(site.gpg.generate_key(user))
    site.import_key(user, secret)
    keys = site.start_gateway().gateway.context.openpgp
    record = keys.mirror.get_record(user)
    # The end of the scalar, since GnuPG may drop its leading zero bytes (RFC 9580 section 3.2).
    scalar = parse_keys(secret)[0].primary_key[-26:-2]
    assert scalar in keys.unlock_secret(record)
    assert record.secret.startswith(b"twinseal/v1\n")
    assert scalar not in record.secret + record.public


@pytest.mark.parametrize(
    ("version", "primary", "subkey"),
    [
        ("2.2", "rsa2048", "rsa2048"),
        ("2.2", "nistp384", "nistp384"),
        ("2.5", "ed448", "cv448"),
    ],
)
def test_keys_of_other_algorithms_sign_and_decrypt(site, user, version, primary, subkey):
    key = site.gpg.generate_key(user, algorithm=primary)
    site.gpg.add_subkey(key, subkey)
    site.gpg.add_photo(key, 100_000)
    if version == "2.5":
        assert "needs GnuPG" in site.import_key(user, site.gpg.export_secret(key), expect=1)
    site.version = version
    site.import_key(user, site.gpg.export_secret(key))
    site.assert_publishes_and_signs(user, key)
    site.assert_decrypts(user, key)


def test_import_rejects_kyber_secret_key_and_keeps_previous_key(site, user):
    generated = site.create_key(user)
    secret = site.gpg.export_secret(site.gpg.generate_key(user, algorithm="pqc"))
    for site.version in GNUPG_VERSIONS:
        assert "Kyber" in site.import_key(user, secret, expect=1)
    site.assert_decrypts(user, generated)


@pytest.mark.parametrize("version", GNUPG_VERSIONS)
def test_import_accepts_key_from_sq(site, user, version):
    site.version, path = version, site.directory / f"{user}.key"
    command = [require_program("sq"), "key", "generate", "--userid", f"<{user}>", "--export", path]
    subprocess.run(command, check=True, capture_output=True)
    key = site.import_key(user, path.read_bytes()).split()[-1]
    site.gpg.run_gpg("--import", stdin=site.fetch_published_key(user))
    site.assert_publishes_and_signs(user, key)
    site.assert_decrypts(user, key)


@pytest.mark.parametrize("version", GNUPG_VERSIONS)
def test_expired_keys_and_subkeys_still_decrypt(site, user, version):
    site.version, gpg = version, site.gpg
    expired = gpg.generate_key(user, IN_2020, expires="1d")
    output = site.import_key(user, gpg.export_secret(expired))
    assert f"{expired} is kept for decrypting only: it has expired" in output
    gpg.run_gpg("--import", stdin=site.fetch_published_key(user))
    site.assert_publishes_and_signs(user, output.split()[4])

    current = gpg.generate_key(user, IN_2020, algorithm="ed25519")
    gpg.add_subkey(current, "cv25519", IN_2020, expires="1d")
    gpg.add_subkey(current, "cv25519")
    site.import_key(user, gpg.export_secret(current))
    site.assert_decrypts(user, expired, current, options=["--faked-system-time=20200101T000100"])


def test_reimport_adds_subkeys_and_keeps_revocation(site, user):
    gpg, generated = site.gpg, site.create_key(user)
    key = gpg.generate_key(user, IN_2020)
    site.import_key(user, original := gpg.export_secret(key))
    gpg.add_subkey(key, "cv25519")
    site.import_key(user, gpg.export_secret(key))
    site.assert_decrypts(user, key, generated)
    gpg.revoke_key(key)
    for secret in (gpg.export_secret(key), original):
        output = site.import_key(user, secret)
        assert f"{key} is kept for decrypting only: it was revoked" in output


def test_offline_primary_key_needs_signing_subkey(site, user):
    gpg = site.gpg
    key = gpg.generate_key(user)
    output = site.import_key(user, gpg.run_gpg("--export-secret-subkeys", key).stdout)
    assert f"{key} is kept for decrypting only: it has no valid secret key for signing" in output
    site.assert_decrypts(user, key)
    gpg.add_subkey(key, "ed25519", usage="sign")
    site.import_key(user, gpg.run_gpg("--export-secret-subkeys", key).stdout)
    site.assert_publishes_and_signs(user, key)


def test_mail_is_still_encrypted_after_the_imported_key_expires(site, user):
    site.import_key(user, site.gpg.export_secret(key := site.gpg.generate_key(user, expires="1d")))
    wrapper_directory = site.directory / "later"
    wrapper_directory.mkdir()
    (wrapper_directory / "gpgconf").symlink_to(shutil.which("gpgconf"))
    (wrapper_directory / "gpg").write_text(
        '#!/bin/sh\nexec gpg --faked-system-time=20900101T000000 "$@"\n'
    )
    (wrapper_directory / "gpg").chmod(0o755)
    harness = site.start_gateway(str(wrapper_directory / "gpg"))
    assert harness.send_message(
        build_sample_message(user, CORRESPONDENT), CORRESPONDENT, sender=user
    ) == [250]
    assert (harness.sent[0].treatment, b"Autocrypt" in harness.sent[0].data) == ("openpgp", False)
    assert [
        each.fingerprint for each in harness.gateway.context.openpgp.get_decryption_keys(user)
    ] == [key]


def test_import_rejects_wrong_file_or_address_with_cause(site, user):
    key = site.gpg.generate_key(user)
    secret = site.gpg.export_secret(key)
    assert "only a public key" in site.import_key(user, site.gpg.export_public_key(key), expect=1)
    assert f"(found: {user})" in site.import_key("other@a.test", secret, expect=1)
    assert "not in a domain of this gateway" in site.import_key("x@c.test", secret, expect=2)
    assert "is a pattern" in site.import_key("*@a.test", secret, expect=2)
    assert site.server.admin.list_items("openpgp", address=user) == []


def test_key_generated_during_import_is_not_lost(site, user):
    secret = site.gpg.export_secret(site.gpg.generate_key(user))
    prepared = prepare_secret_import(
        site.start_gateway().gateway.context.openpgp, user, secret, str
    )
    generated = site.create_key(user)
    with expect_refusal("changed meanwhile"):
        site.server.admin.post_update(
            "openpgp/secret-imports", record=prepared.record.to_json(), expected_secret=""
        )
    site.assert_decrypts(user, generated)


@pytest.mark.slow
def test_all_keys_survive_domain_key_rotation_backup_and_restore(site, user):
    directory, generated, first = (
        site.server.site_directory,
        site.create_key(user),
        site.gpg.generate_key(user),
    )
    site.import_key(user, site.gpg.export_secret(first))
    run_twinseal("keys", "rotate", "--key", directory / "gateway.key")
    site.assert_decrypts(user, generated, first)
    site.import_key(user, site.gpg.export_secret(second := site.gpg.generate_key(user)))

    (site.directory / "passphrase").write_text(PASSPHRASE)
    options = ["--site", directory, "--passphrase-file", site.directory / "passphrase"]
    run_twinseal("backup", site.directory / "backup", *options)
    site.server.daemon.stop()
    shutil.rmtree(directory)
    run_twinseal("restore", site.directory / "backup", *options)
    site.server.daemon.start()
    site.assert_decrypts(user, generated, first, second)
    site.assert_publishes_and_signs(user, second)
