"""Lists the files that each service reads, from its configuration."""

import re
from pathlib import Path

from twinseal.config import Settings
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.tracker.settings import TrackerSettings

SETTINGS: dict[str, type[Settings]] = {"gateway": ServiceSettings, "keyserver": KeyServerSettings}
ROLES = (*SETTINGS, "exim")
# Written by the services at run time; excluded from backups and copies.
WORKING_DIRECTORIES = ("cache", "data", "links", "log", "mail", "spool")


def list_role_files(role: str, directory: Path) -> list[Path]:
    """Return the paths that `role` reads. They may be outside `directory`, or not exist."""
    if role in SETTINGS:
        paths = [directory / f"{role}.toml"]
        SETTINGS[role].load(paths[0], paths)
    else:
        configs = [*directory.glob("exim.conf"), *directory.glob("conf.d/*/*")]
        text = "".join(path.read_text(errors="replace") for path in configs)
        file_names = re.findall(rf"(?:SITE|{re.escape(str(directory))})/([\w.-]+)", text)
        paths = [*configs, *(directory / name for name in file_names)]
        if (tracker_config := directory / "tracker.toml").exists():  # it runs beside the MTA
            tracker_paths = [tracker_config]
            log = TrackerSettings.load(tracker_config, tracker_paths).log
            paths += [each for each in tracker_paths if each != log]
    excluded = [directory / name for name in WORKING_DIRECTORIES]
    return [each for each in dict.fromkeys(paths) if not any(map(each.is_relative_to, excluded))]
