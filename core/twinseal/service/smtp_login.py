"""SMTP authentication (RFC 4954)."""

import smtplib

# PLAIN (RFC 4616) under a private mechanism name. Exim allows one authenticator per name, so this
# one can coexist with a server's existing authenticators.
MECHANISM = "TWINSEAL"


def authenticate_smtp(smtp: smtplib.SMTP, login: str, password: str) -> None:
    smtp.ehlo_or_helo_if_needed()
    if MECHANISM in smtp.esmtp_features.get("auth", "").upper().split():
        smtp.user, smtp.password = login, password
        smtp.auth(MECHANISM, smtp.auth_plain)
    else:
        smtp.login(login, password)
