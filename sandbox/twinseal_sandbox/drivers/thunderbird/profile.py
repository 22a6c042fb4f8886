"""A Thunderbird profile with one mail account, and a private installation that has a policy."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from twinseal.config import Endpoint

Prefs = Mapping[str, str | int | bool]

_DEBIAN_INSTALLATION = Path("/usr/lib/thunderbird")
_STARTTLS, _TLS = 2, 3
_PASSWORD_AUTH = 3
_LOOPBACK = "127.0.0.1"
_DISABLED_PREFS = (
    "app.update.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "datareporting.policy.dataSubmissionEnabled",
    "extensions.blocklist.enabled",
    "extensions.getAddons.cache.enabled",
    "extensions.update.enabled",
    "mail.accounthub.enabled",
    "mail.biff.play_sound",
    "mail.biff.show_alert",
    "mail.compose.attachment_reminder",
    "mail.compose.big_attachments.notify",
    "mail.inappnotifications.enabled",
    "mail.shell.checkDefaultClient",
    "mail.tabs.drawInTitlebar",
    "mailnews.database.global.indexer.enabled",
    "mailnews.start_page.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "network.manage-offline-status",
    "offline.autoDetect",
    "toolkit.telemetry.enabled",
)
_BASE_PREFS: Prefs = {
    **dict.fromkeys(_DISABLED_PREFS, False),
    "network.dns.forceResolve": _LOOPBACK,  # any remaining request stays on loopback
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "mail.provider.suppress_dialog_on_startup": True,
    "mail.rights.version": 99,
    "mailnews.message_warning_size": 0,
    "devtools.console.stdout.content": True,
}


@dataclass(frozen=True)
class MailAccount:
    address: str
    password: str
    imap: Endpoint
    submission: Endpoint
    starttls: bool = True  # otherwise implicit TLS
    login: str | None = None

    @property
    def user(self) -> str:
        return self.login or self.address

    @property
    def origins(self) -> list[str]:
        """The login manager's origins for this account's password."""
        return [f"imap://{_get_hostname(self.imap)}", f"smtp://{_get_hostname(self.submission)}"]

    def build_prefs(self) -> Prefs:
        security = _STARTTLS if self.starttls else _TLS
        imap_url = f"imap://{self.user.replace('@', '%40')}@{_get_hostname(self.imap)}"
        groups: dict[str, Prefs] = {
            "mail.accountmanager": {
                "accounts": "account1,account2",
                "defaultaccount": "account1",
                "localfoldersserver": "server2",
            },
            "mail.account.account1": {"server": "server1", "identities": "id1"},
            "mail.account.account2": {"server": "server2"},
            "mail.server.server1": {
                "hostname": _get_hostname(self.imap),
                "authMethod": _PASSWORD_AUTH,
                "type": "imap",
                "port": self.imap.port,
                "userName": self.user,
                "name": self.address,
                "socketType": security,
                "login_at_startup": False,
            },
            "mail.server.server2": {
                "type": "none",
                "hostname": "Local Folders",
                "name": "Local Folders",
                "userName": "nobody",
            },
            "mail.identity.id1": {
                "useremail": self.address,
                "fullName": self.address.partition("@")[0].title(),
                "valid": True,
                "smtpServer": "smtp1",
                "fcc_folder": f"{imap_url}/Sent",
                "draft_folder": f"{imap_url}/Drafts",
            },
            "mail": {"smtpservers": "smtp1", "smtp.defaultserver": "smtp1"},
            "mail.smtpserver.smtp1": {
                "hostname": _get_hostname(self.submission),
                "authMethod": _PASSWORD_AUTH,
                "type": "smtp",
                "port": self.submission.port,
                "username": self.user,
                "try_ssl": security,
            },
        }
        if {self.imap.host, self.submission.host} != {_LOOPBACK}:
            groups["network.dns"] = {"forceResolve": ""}  # it applies to IP addresses too
        return {f"{group}.{k}": v for group, prefs in groups.items() for k, v in prefs.items()}


def _get_hostname(server: Endpoint) -> str:
    return "localhost" if server.host == _LOOPBACK else server.host


def find_thunderbird() -> Path | None:
    return _DEBIAN_INSTALLATION if (_DEBIAN_INSTALLATION / "thunderbird-bin").exists() else None


def write_profile(profile: Path, prefs: Prefs) -> None:
    profile.mkdir(parents=True, exist_ok=True)
    lines = (
        f"user_pref({json.dumps([*pref])[1:-1]});\n" for pref in {**_BASE_PREFS, **prefs}.items()
    )
    (profile / "user.js").write_text("".join(lines))


def create_private_installation(
    original: Path, directory: Path, policies: str, ca: Path | None
) -> Path:
    """Copy the binary into `directory` and link the rest: policies are read beside it."""
    certificates = directory / "distribution" / "certificates"
    certificates.mkdir(parents=True)
    if ca:
        shutil.copy(ca, certificates / "twinseal-ca.crt")
    (directory / "distribution" / "policies.json").write_text(policies)
    for entry in original.iterdir():
        if entry.name not in ("thunderbird-bin", "distribution"):
            (directory / entry.name).symlink_to(entry)
    return Path(shutil.copy(original / "thunderbird-bin", directory))
