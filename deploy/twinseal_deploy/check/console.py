"""Checks that the console answers, since the key server starts without it if its port is taken."""

import ssl
from http.client import HTTPException
from urllib.parse import urlsplit

from twinseal.config import Endpoint
from twinseal_deploy.check.findings import Finding, Findings
from twinseal_deploy.check.keys import fetch_url
from twinseal_keyserver.settings import KeyServerSettings

_WILDCARD_HOSTS = ("0.0.0.0", "::")


def check_console(server: KeyServerSettings | None, key_server_url: str) -> Findings:
    if not (server and (console := server.console)):
        return
    endpoint = console.listen
    if endpoint.host in _WILDCARD_HOSTS:
        endpoint = Endpoint(urlsplit(key_server_url).hostname or "127.0.0.1", endpoint.port)
    url = f"{'https' if server.tls and not console.behind_tls_proxy else 'http'}://{endpoint}"
    # The certificate is the key server's, which has its own check, and need not name this address.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    try:
        fetch_url(f"{url}/static/console.css", tls)
    except OSError, HTTPException:
        fix = "run this check on the key server's host; there, see its log for a port that is taken"
        yield Finding("note", f"it does not answer at {url}", fix)
    else:
        yield Finding("ok", f"it answers at {url}")
