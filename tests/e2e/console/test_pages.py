"""What each page shows and does, with real gateways and Exim."""

import csv
import io
import json
import re
import time

import lxml.html

from support.console import ConsoleClient, get_alert, get_text, list_column
from support.keyserver import make_fast_key
from support.programs import run_twinseal
from support.reader import find_access_codes
from support.sandbox import ALICE, BOB, CAROL, ERIN, wait_until
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import KeyOwnerClient
from twinseal.keys.public import format_fingerprint
from twinseal.mail.compose import Attachment, compose_message
from twinseal_deploy.check.console import check_console
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.settings import ServiceSettings
from twinseal_sandbox.openpgp_user import make_openpgp_user
from twinseal_sandbox.programs import allocate_endpoint
from twinseal_sandbox.smime_user import make_smime_user


def run_keys(sandbox, *arguments):
    return run_twinseal("keys", *arguments, cwd=sandbox.home.directory).stdout.decode()


def send_mail(sandbox, sender, *recipients):
    message = b"".join(compose_message(sender, recipients, "Project Osprey", "Hello"))
    sandbox.submit_message(sender, recipients, [message])
    return re.search(rb"Message-ID: <(\S+)>", message)[1].decode()


def wait_for_text(client, path, text, **query):
    def fetch_matching_page():
        time.sleep(0.2)  # rendering in a tight loop would starve the services
        response = client.get_page(path, **query)
        return text in get_text(response) and response

    return wait_until(fetch_matching_page, timeout=120)


def look_up_address(sandbox, address):
    return DirectoryClient(sandbox.get_pin()).look_up_addresses([address])[address]


def request_replacement(sandbox, address):
    """Give `address` a key, and enrol another, which then awaits approval."""
    user, key = sandbox.add_user(address), make_fast_key(address)
    list(sandbox.create_admin_client().import_keys([make_fast_key(address).public]))
    owner = KeyOwnerClient(DirectoryClient(sandbox.get_pin()), key)
    message_id = owner.request_code()
    assert owner.confirm_enrolment(owner.find_code(user.wait_for_mail(), message_id)) is None
    return key.public


def test_message_is_found_with_its_timeline_and_counted(sandbox, admin, connect):
    message_id = send_mail(sandbox, ALICE, CAROL)
    found = wait_for_text(admin, "/messages", f"{CAROL} Sealed Delivered", message_id=message_id)
    (url,) = lxml.html.fromstring(found.text).xpath("//tbody//a/@href")
    timeline = get_text(admin.get_page(url))
    assert message_id in timeline and "250 OK" in timeline and "Osprey" not in timeline
    assert "Sealed" in get_text(admin.get_page("/"), "//ul[@class='legend']")
    other_domain = connect("d-admin")
    assert "No mail matches" in get_text(other_domain.get_page("/messages", sender=ALICE))
    assert other_domain.get_page(url).status_code == 404


def test_deferred_mail_is_listed_and_retried(sandbox, admin):
    gateway = sandbox.gateways["a.test"]
    gateway.stop()
    try:
        message_id = send_mail(sandbox, BOB, CAROL)
        found = wait_for_text(admin, "/messages", f"{CAROL} None Deferred", message_id=message_id)
        wait_for_text(admin, "/", "Gateway : error")
        assert CAROL in get_text(admin.get_page("/"), "//section[.//h2='Deferred or held']")
        assert "No gateway answers" in get_text(admin.get_page("/policy"))
        (url,) = lxml.html.fromstring(found.text).xpath("//tbody//a/@href")
        response = admin.post_form("/messages/retry", key=url.partition("=")[2])
        assert "will try again" in get_text(response)
        assert sandbox.list_actions(action="retry queued mail")[-1][0] == "admin admin"
    finally:
        gateway.start()
    wait_for_text(admin, "/messages", "Sealed Delivered", message_id=message_id)


def test_overview_shows_health_and_expiring_keys(sandbox, admin):
    key = sandbox.import_person(expires=int(time.time()) + 3 * 86400)
    response = wait_for_text(admin, "/", "Key server : good. Running on SQLite Gateway : good.")
    assert f"{key.name} Twinseal key Expires in 3 days" in get_text(response)
    assert key.name in list_column(admin.get_page("/people", view="expiring"))


def test_approval_needs_the_fingerprint_and_a_confirmation(sandbox, admin):
    key = request_replacement(sandbox, "gina@a.test")
    assert key.name in get_text(admin.get_page("/people"), "//div[@class='banner warning']")
    page = admin.get_page("/people/person", address=key.name)
    assert format_fingerprint(key.fingerprint) in get_text(page, "//form")
    fields = {"address": key.name, "fingerprint": key.fingerprint, "old_key": "retired"}
    fields["is_compared"] = "yes"
    for change in ({"is_compared": ""}, {"old_key": ""}, {"address": ALICE}):
        assert get_alert(admin.post_form("/people/approve", **fields | change))
        assert look_up_address(sandbox, key.name).own != key.fingerprint
    assert "Approved" in get_text(admin.post_form("/people/approve", **fields))
    assert look_up_address(sandbox, key.name).key.fingerprint == key.fingerprint


def test_lost_laptop_ends_key_codes_and_enrolment(sandbox, admin):
    address = request_replacement(sandbox, "hal@a.test").name
    send_mail(sandbox, address, ERIN)
    wait_for_text(admin, "/people/person", ERIN, address=address)
    response = admin.post_form("/people/lost-device", address=address)
    assert "Revoked 1 key, cancelled 1 access code and 1 pending enrolment" in get_text(response)
    assert f"twinseal users password {address}" in get_text(response)
    assert look_up_address(sandbox, address).withdrawn == "compromised"
    person = get_text(admin.get_page("/people/person", address=address))
    assert "No access codes" in person and "awaits approval" not in person


def test_lost_command_does_the_same(sandbox):
    key = sandbox.import_person()
    assert format_fingerprint(key.fingerprint) in run_keys(sandbox, "lost", key.name)
    assert sandbox.list_actions(key.name)[-1] == ("admin admin", "report lost device")
    assert look_up_address(sandbox, key.name).withdrawn == "compromised"


def test_leaver_is_offboarded_with_a_checked_forward(sandbox, admin):
    address = sandbox.import_person().name
    fields = {"address": address, "old_key": "retired"}
    response = admin.post_form("/people/offboarding", forward_to="bbo@a.test", **fields)
    assert "bbo@a.test has no account" in get_alert(response)
    assert 'value="bbo@a.test"' in response.text
    response = admin.post_form("/people/offboarding", forward_to=" Bob@A.test ", **fields)
    assert f"twinseal users offboard --forward-to={BOB} -- {address}" in get_text(response)
    assert address in list_column(admin.get_page("/people", view="inactive"))
    assert ("admin admin", "mark retired") in sandbox.list_actions(address)
    assert "Reinstated" in get_text(admin.post_form("/people/reinstate", address=address))
    assert address not in list_column(admin.get_page("/people", view="inactive"))


def test_showing_a_code_is_audited_on_page_and_command(sandbox, admin):
    sender = sandbox.add_user("ivy@a.test").address
    send_mail(sandbox, sender, ERIN)
    assert not find_access_codes(wait_for_text(admin, "/people/person", ERIN, address=sender).text)
    fields = {"address": sender, "recipient": ERIN}
    (code,) = find_access_codes(get_text(admin.post_form("/people/show-code", **fields)))
    assert code in run_keys(sandbox, "code", "show", sender, ERIN)
    by_page, by_command = sandbox.list_actions(sender, action="show access code")
    assert (by_page[0], " on " in by_command[0]) == ("admin admin", True)
    assert "Cancelled 1 code" in get_text(admin.post_form("/people/reset-codes", **fields))
    assert "has no code" in get_alert(admin.post_form("/people/show-code", **fields))


def test_link_is_withdrawn_only_on_its_senders_page(sandbox, admin):
    sender = sandbox.add_user("jo@a.test").address
    attachments = [Attachment("large.bin", [bytes(200_000)])]
    sandbox.submit_message(sender, [ERIN], compose_message(sender, [ERIN], "", "", attachments))
    page = wait_for_text(admin, "/people/person", "not fetched", address=sender)
    (reference,) = lxml.html.fromstring(page.text).xpath("//input[@name='reference']/@value")
    assert get_alert(admin.post_form("/people/withdraw-link", address=BOB, reference=reference))
    response = admin.post_form("/people/withdraw-link", address=sender, reference=reference)
    assert "The link is withdrawn" in get_text(response)
    assert 'name="reference"' not in response.text


def test_gateway_opens_no_code_for_the_console_by_default(sandbox):
    settings = ServiceSettings.load(sandbox.sites["b.test"].directory / "gateway.toml")
    query = {"sender": CAROL, "recipient": ERIN, "viewer": "admin admin"}
    assert settings.outcomes.create_transport().post_query("/codes", query) == {"code": None}


def test_policy_warns_of_gateways_that_differ_or_do_not_answer(sandbox):
    """b.test's gateway stands in for a second one of a.test, with the same secret."""
    settings = KeyServerSettings.load(sandbox.home.directory / "keyserver.toml")
    gateways = [sandbox.home.outcomes, sandbox.sites["b.test"].outcomes, allocate_endpoint()]
    console = settings.console.model_copy(update={"gateways": gateways, "oidc": None})
    client = ConsoleClient.start_in_process(
        KeyServer(settings.model_copy(update={"console": console}))
    )
    first, second = (
        get_text(client.get_page("/policy", gateway=str(each))) for each in gateways[:2]
    )
    assert "different rules in force" in first and f"{gateways[2]} did not answer" in first
    assert ("auditors" in first, "auditors" in second) == (True, False)


def test_check_finds_the_console(sandbox):
    settings = KeyServerSettings.load(sandbox.home.directory / "keyserver.toml")
    console = settings.console.model_copy(update={"listen": allocate_endpoint()})
    stopped = settings.model_copy(update={"console": console})
    assert [level for each in (settings, stopped) for level, *_ in check_console(each, "")] == [
        "ok",
        "note",
    ]


def test_openpgp_key_is_imported_and_its_conflict_resolved(sandbox, admin, tmp_path):
    address = "olga@c.test"
    old, new = (make_openpgp_user(tmp_path / name, address) for name in ("old", "new"))

    def import_key(content, **fields):
        files = {"file": ("olga.pgp", content)}
        return admin.post_form("/partners/openpgp", files, **{"name": address} | fields)

    assert "olga.pgp holds no OpenPGP key" in get_alert(import_key(b"text"))
    assert "your own domain" in get_alert(import_key(old.public, name=ALICE))
    assert list_column(import_key(old.public), 2) == [format_fingerprint(old.fingerprint)]
    offered = new.to_json() | {"source": "autocrypt"}
    sandbox.create_admin_client().post_update("openpgp/imports", record=offered)
    (cell,) = list_column(admin.get_page("/partners/openpgp", state="conflict"), 2)
    assert format_fingerprint(new.fingerprint) in cell
    assert "Replace the known key" in get_alert(import_key(new.public))
    replaced = import_key(new.public, replace="yes")
    assert list_column(replaced, 2) == [format_fingerprint(new.fingerprint)]
    assert address not in list_column(admin.post_form("/partners/openpgp/remove", partner=address))


def test_smime_certificate_is_imported_and_removed(admin, tmp_path):
    address = "sam@c.test"
    record = make_smime_user(tmp_path / "sam.crt", tmp_path / "sam.key", address)
    files = {"file": ("sam.crt", (tmp_path / "sam.crt").read_bytes())}
    refused = admin.post_form("/partners/smime", files, name="tom@c.test")
    assert f"it is for {address}" in get_alert(refused)
    imported = admin.post_form("/partners/smime", files, name=address)
    assert list_column(imported, 2) == [format_fingerprint(record.fingerprint)]
    assert "signs all mail of f.test" in get_text(
        admin.post_form("/partners/smime", files, name="f.test")
    )
    admin.post_form("/partners/smime/remove", partner="f.test", certificate=record.fingerprint)
    fields = {"partner": address, "certificate": record.fingerprint}
    assert address not in get_text(admin.post_form("/partners/smime/remove", **fields))


def test_policy_shows_what_is_loaded_and_not_the_file(sandbox, admin):
    config = sandbox.home.directory / "gateway.toml"
    text = config.read_text()
    config.write_text(text.replace("auditors", "not yet loaded"))
    try:
        response = admin.get_page("/policy")
    finally:
        config.write_text(text)
    assert list_column(response)[0] == "auditors <b> rule 1"
    assert list_column(response, 3)[0] == "without_key code link_bytes 100000"
    assert "payment data content rule 1" in list_column(response)


def test_preview_agrees_with_explain(sandbox, admin, tmp_path):
    path = tmp_path / "card.eml"
    path.write_bytes(b"".join(compose_message(ALICE, [CAROL], "Card", "4111 1111 1111 1111")))
    output = run_twinseal("explain", "--message", path, cwd=sandbox.home.directory).stdout.decode()
    uploaded = admin.post_form("/policy/preview", {"message": (path.name, path.read_bytes())})
    for line in output.splitlines():
        assert line.partition(":")[2].strip() in get_text(uploaded, "//div[@id='result']")
    assert f"{CAROL} Refused" in get_text(uploaded)
    recipients = f'"Carol, B" <{CAROL}>; {ERIN} nobody@c.test'
    typed = get_text(admin.post_form("/policy/preview", sender=ALICE, recipients=recipients))
    for expected in (f"{CAROL} Encrypted", f"{ERIN} Encrypted", "nobody@c.test Refused"):
        assert expected in typed
    foreign = admin.post_form("/policy/preview", sender=ERIN, recipients=ALICE)
    assert "not in a domain of this gateway" in get_alert(foreign)


def test_audit_export_equals_the_commands(sandbox, admin):
    name = sandbox.import_person(name="=1+1@a.test").name
    exported = admin.get_page("/audit/export", format="json", name=name, since="1h").text
    assert exported == run_keys(sandbox, "audit", name, "--since", "1h", "--json")
    assert [(each["action"], each["name"]) for each in json.loads(exported)] == [("import", name)]
    today = time.strftime("%Y-%m-%d", time.gmtime())
    assert exported == run_keys(sandbox, "audit", name, "--until", today, "--json")
    rows = csv.DictReader(io.StringIO(admin.get_page("/audit/export", name=name).text))
    assert [each["name"] for each in rows] == [f"'{name}"]
    assert json.loads(run_keys(sandbox, "audit", "--since", "2999-01-01", "--json")) == []
    assert "No entries match" in get_text(admin.get_page("/audit", name=name, until="1h"))
    assert "not an age" in get_alert(admin.get_page("/audit", since="lately"))


def test_twinseal_partner_is_added_only_with_its_fingerprint(sandbox, admin):
    """It comes last: the gateway may cache the partner's absence for some seconds."""
    pin, files = sandbox.get_pin("b.test"), {"ca": ("ca.crt", sandbox.ca.read_bytes())}
    fields = {"domain": "B.test", "url": pin.url + "/"}
    try:
        assert "No Twinseal" in get_text(admin.post_form("/partners/remove", partner="b.test"))
        assert get_alert(admin.post_form("/partners", files, fingerprint="0" * 64, **fields))
    finally:
        fingerprint = format_fingerprint(pin.fingerprint).upper()
        response = admin.post_form("/partners", files, fingerprint=fingerprint, **fields)
    assert list_column(response, 3) == ["In contact"]
    assert look_up_address(sandbox, CAROL).key
