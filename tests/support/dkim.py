import dkim
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from support.gateway import GatewayHarness
from twinseal_deploy.tls.certificates import encode_private_key
from twinseal_gateway.dkim.signing import format_dns_record

RSA_KEY = rsa.generate_private_key(65537, 2048)


def create_dkim_harness(directory, nameserver, pinned=(), **settings):
    signers = []
    for selector, key in (("r", RSA_KEY), ("e", ed25519.Ed25519PrivateKey.generate())):
        (directory / selector).write_text(encode_private_key(key))
        nameserver.records[f"{selector}._domainkey.a.test", "TXT"] = format_dns_record(key)
        signers.append({"domain": "a.test", "selector": selector, "key": directory / selector})
    return GatewayHarness(
        directory, pinned, dkim={"sign": signers}, nameserver=str(nameserver.endpoint), **settings
    )


def sign_with_dkimpy(
    message,
    nameserver,
    domain="c.test",
    signed_fields=(b"from", b"subject", b"autocrypt"),
    **options,
):
    """Sign with dkimpy alone, as an external server would."""
    nameserver.records[f"test._domainkey.{domain}", "TXT"] = format_dns_record(RSA_KEY)
    options = {
        "include_headers": list(signed_fields),
        "canonicalize": (b"relaxed", b"relaxed"),
    } | options
    return (
        dkim.sign(
            message, b"test", domain.encode(), encode_private_key(RSA_KEY).encode(), **options
        )
        + message
    )
