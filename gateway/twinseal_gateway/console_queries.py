"""What the console asks of a running gateway, which alone has the rules, GnuPG and the domain key.

Each function takes the members of a JSON request, and returns those of the response.
"""

import base64
import tempfile
from collections.abc import Callable, Mapping, Sequence

from twinseal.directory.smime import TRUSTED_NAME
from twinseal.errors import TwinsealError
from twinseal.keys.jose import Json
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.methods.access_code.disclosure import disclose_code
from twinseal_gateway.methods.openpgp.public_import import prepare_public_import
from twinseal_gateway.model import Origin
from twinseal_gateway.pipeline.saved_mail import load_saved_message
from twinseal_gateway.policy.listing import list_policy
from twinseal_gateway.policy.preview import preview_outcomes, select_addresses


def _get_policy(gateway: Gateway) -> Json:
    return list_policy(gateway.context.settings)


def _preview_message(
    gateway: Gateway,
    origin: str,
    sender: str,
    recipients: Sequence[str],
    is_sensitive: bool,
    content: str,
) -> Json:
    with tempfile.TemporaryFile(dir=gateway.context.settings.spool) as file:
        file.write(base64.b64decode(content))
        file.seek(0)
        message = load_saved_message(file) if content else None
        sender, recipients = select_addresses(sender, recipients, message)
        rows = preview_outcomes(
            gateway, Origin(origin), sender, recipients, message, is_sensitive=is_sensitive
        )
    return {"sender": sender, "recipients": rows}


def _parse_openpgp_key(
    gateway: Gateway, address: str, file_name: str, content: str, stored_keys: Mapping[str, str]
) -> Json:
    if not (settings := gateway.context.settings.openpgp):
        raise TwinsealError("gateway.toml has no [openpgp] table; add one, and reload the gateway")
    record, warning = prepare_public_import(
        settings.gpg, address, file_name, base64.b64decode(content), stored_keys
    )
    return {"record": record.to_json(), "warning": warning}


def _parse_certificates(gateway: Gateway, name: str, file_name: str, content: str) -> Json:
    if not gateway.context.settings.smime:
        raise TwinsealError("gateway.toml has no [smime] table; add one, and reload the gateway")
    from twinseal.smime.pki.files import parse_bundle  # slow to import
    from twinseal_gateway.methods.smime import importing

    certificates = parse_bundle(base64.b64decode(content)).certificates
    if name == TRUSTED_NAME:
        records, caveats = importing.build_trusted_records(file_name, certificates), []
    else:
        records = importing.build_partner_records(name, file_name, certificates)
        caveats = [text for each in records for text in importing.describe_caveats(each)]
    return {"records": [each.to_json() for each in records], "caveats": caveats}


def _show_code(gateway: Gateway, sender: str, recipient: str, viewer: str) -> Json:
    # Otherwise the key server, which stores codes sealed, could have all of them opened.
    if not gateway.context.settings.console_shows_codes:
        return {"code": None}
    code = disclose_code(gateway.context.keys, sender, recipient, viewer)
    return {"code": code.text, "spoken": list(code.phonetic_groups)}


QUERIES: Mapping[str, Callable[..., Json]] = {
    "/policy": _get_policy,
    "/previews": _preview_message,
    "/openpgp-keys": _parse_openpgp_key,
    "/smime-certificates": _parse_certificates,
    "/codes": _show_code,
}
