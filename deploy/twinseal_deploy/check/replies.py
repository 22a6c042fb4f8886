"""Checks that the key server can hand replies from the browser reader to the mail server."""

from twinseal_deploy.check.findings import Finding, Findings, describe_error
from twinseal_keyserver.replies.submission import ReplySubmitter
from twinseal_keyserver.settings import KeyServerSettings


def check_replies(server: KeyServerSettings | None) -> Findings:
    if not (server and server.reader_url):
        return
    if not server.replies:
        fix = "add [replies] to keyserver.toml; see docs/users/access-codes.md"
        yield Finding("note", "code holders can reply only by ordinary mail", fix)
        return
    try:
        max_bytes = ReplySubmitter(server, server.replies).fetch_max_bytes()
    except OSError as error:
        text = f"{server.replies.server} cannot take them: {describe_error(error)}"
        yield Finding("FAIL", text, "set replies.server to the port for incoming mail")
    else:
        yield Finding("ok", f"{server.replies.server} takes them, up to {max_bytes / 1e6:.1f} MB")
