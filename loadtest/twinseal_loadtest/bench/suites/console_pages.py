"""The console's pages among 5 million tracking records and 50,000 users."""

import re
import ssl
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx2
import tomlkit

from twinseal.accounts.model import Account, AccountKind
from twinseal.directory.statements import Delivery, KeyStatus
from twinseal.keys.public import Kind
from twinseal.keys.secret import DAY_SECONDS, SecretKey
from twinseal_deploy.site.files import parse_toml
from twinseal_deploy.site.model import Site
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage import schema
from twinseal_loadtest.bench.harness import tracking_data as data
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    create_upper_bound,
    time_call,
)
from twinseal_loadtest.bench.suites.tracking import get_record_count
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import allocate_endpoint, create_site_daemon
from twinseal_sandbox.servers.postgres import has_postgres

_USER_COUNT, _PARTNER_KEY_COUNT, _AUDIT_ENTRY_COUNT, _RULE_COUNT = 50_000, 10_000, 200_000, 500
_HELPDESK_TOKEN = "the token of the benchmark's helpdesk"
_USER = data.build_user_address(500)  # in the smallest domain, as is the helpdesk
_PATHS = {
    "Overview": ["/", "/?period=month"],
    "Messages": [
        *("/messages", "/messages?status=waiting", "/messages?status=bounced"),
        "/messages?treatment=smime",
        *(f"/messages?sender={_USER}", f"/messages?recipient={data.DOMAINS[2]}"),
        f"/messages?message_id={data.build_message_id(999)}",
    ],
    "People": [
        *("/people", "/people?q=user4999", "/people?view=without-key", "/people?view=inactive"),
        *("/people?view=enrolled&q=nobody", f"/people/person?address={_USER}"),
    ],
    "Partners": ["/partners", "/partners/openpgp", "/partners/openpgp?state=conflict"],
    "Policy": ["/policy"],
    "Audit": ["/audit", f"/audit?name={_USER}", "/audit?action=sign+in", "/audit?until=300d"],
}


def measure_pages(options: SuiteOptions) -> Iterator[Measurement]:
    """Each page's figure is the median of its slowest request, by an admin or by a helpdesk."""
    for database, use_postgresql in (("SQLite", False), ("PostgreSQL", True)):
        if use_postgresql and (options.quick or not has_postgres()):
            continue
        with _start_console(options, database, use_postgresql) as clients:
            for page, paths in _PATHS.items():
                seconds, note = max(
                    (_time_request(client, path, options.runs), f"{role}: {path}")
                    for role, client in clients.items()
                    for path in [*paths, *_find_message_paths(client, page)]
                )
                name = f"console, {page}, {database}"
                yield Measurement(name, seconds * 1000, "ms", create_upper_bound(300), note=note)


def _fetch_page(client: httpx2.Client, path: str) -> str:
    response = client.get(path)
    if not response.is_success or "No gateway answers" in response.text:
        raise SandboxError(f"the console failed on {path}, with status {response.status_code}")
    return response.text


def _time_request(client: httpx2.Client, path: str, runs: int) -> float:
    return statistics.median(time_call(partial(_fetch_page, client, path)) for _ in range(runs))


def _find_message_paths(client: httpx2.Client, page: str) -> list[str]:
    text = _fetch_page(client, "/messages") if page == "Messages" else ""
    return re.findall(r"/messages/message\?key=\d+", text)[:1]


@contextmanager
def _start_console(
    options: SuiteOptions, database: str, use_postgresql: bool
) -> Iterator[dict[str, httpx2.Client]]:
    token_file = options.directory / "helpdesk.token"
    token_file.write_text(_HELPDESK_TOKEN)
    console, outcomes = allocate_endpoint(), allocate_endpoint()
    helpdesk = {"name": "helpdesk", "role": "helpdesk", "domains": [data.DOMAINS[2]]}
    with ExitStack() as stack:
        site = stack.enter_context(
            data.start_filled_server(
                options.directory / f"console-{database}",
                get_record_count(options),
                use_postgresql=use_postgresql,
                workers=1,
                console={
                    "listen": str(console),
                    "token": [helpdesk | {"token_file": str(token_file)}],
                },
                gateway={"address": str(outcomes), "secret_file": "outcomes.secret"},
                mail={
                    "server": str(allocate_endpoint()),
                    "sender": "keyserver@a.test",
                    "password_file": "mail.secret",
                },
            )
        )
        settings = KeyServerSettings.load(site.directory / "keyserver.toml")
        _fill_directory(KeyServer(settings), options)
        _configure_gateway(site.directory / "gateway.toml", str(outcomes), options)
        gateway = create_site_daemon("gateway", site, outcomes)
        stack.callback(gateway.stop)
        gateway.start()
        tokens = {"admin": settings.admins["admin"], "helpdesk": _HELPDESK_TOKEN}
        yield {
            role: stack.enter_context(_sign_in(site, f"https://{console}", token))
            for role, token in tokens.items()
        }


def _configure_gateway(path: Path, outcomes: str, options: SuiteOptions) -> None:
    config = parse_toml(path).unwrap()
    config["outcomes"]["address"], config["lmtp"]["address"] = outcomes, str(allocate_endpoint())
    config["rule"] = [
        {"to": f"partner{index}.example", "without_key": "tls"}
        for index in range(options.scale_size(_RULE_COUNT))
    ]
    config |= {"workers": 1, "metrics": str(allocate_endpoint())}
    path.write_text(tomlkit.dumps(config))


@contextmanager
def _sign_in(site: Site, url: str, token: str) -> Iterator[httpx2.Client]:
    tls = ssl.create_default_context(cafile=site.directory / "ca.crt")
    with httpx2.Client(base_url=url, verify=tls, timeout=120, trust_env=False) as client:
        (csrf_token,) = client.get("/sign-in").cookies.values()
        client.post("/sign-in", data={"csrf_token": csrf_token, "token": token})
        yield client


def _fill_directory(server: KeyServer, options: SuiteOptions) -> None:
    """Four users in five have a key. The rows share one key's text, as only its size matters."""
    users = list(map(data.build_user_address, range(options.scale_size(_USER_COUNT))))
    server.accounts.replace_accounts("benchmark", (Account(AccountKind.USER, e) for e in users))
    text, now = SecretKey.generate(_USER).public.text, int(time.time())

    def get_expiry(index: int) -> int:
        return now + (1 + index % 1095) * DAY_SECONDS

    keys = [
        {"name": name, "kind": Kind.PERSON, "fingerprint": f"{index:064x}"}
        | {"text": text, "status": KeyStatus.CURRENT, "delivery": Delivery.END_TO_END}
        | {"published": now, "expires": get_expiry(index), "warned_days": 1}
        for index, name in enumerate(users)
        if index % 5 != 1
    ]
    partner_keys = [
        {"address": data.build_partner_address(index), "fingerprint": f"{index:040X}"}
        | {"source": "autocrypt", "public": "A" * 2400, "secret": "", "digest": "", "mutual": True}
        | {"seen": now, "change": 0, "expires": get_expiry(index), "warned_days": 1}
        for index in range(options.scale_size(_PARTNER_KEY_COUNT))
    ]
    entry_count = options.scale_size(_AUDIT_ENTRY_COUNT)
    entries = [
        {"change": -index, "position": 1, "time": now - 365 * DAY_SECONDS * index // entry_count}
        | {"actor": "gateway at 192.0.2.1", "action": "make access code"}
        | {"name": users[index % len(users)], "detail": data.build_partner_address(index)}
        for index in range(entry_count, 0, -1)
    ]
    with server.database.begin_write("benchmark") as transaction:
        for table, rows in (
            (schema.keys, keys),
            (schema.holders, keys),
            (schema.openpgp_keys, partner_keys),
            (schema.audit, entries),
        ):
            transaction.connection.execute(table.insert(), rows)
    if not server.database.is_sqlite:  # as autovacuum would
        with server.database.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"VACUUM ANALYZE {', '.join(schema.metadata.tables)}")
    server.database.engine.dispose()
