"""Points the units and the tracker of a moved site at its new directory."""

import re
from collections.abc import Mapping
from pathlib import Path

from twinseal_deploy.site import tracker
from twinseal_deploy.site.files import read_site_file

_FILE_PATTERNS = ("systemd/*.service", "systemd/*.conf", tracker.CONFIG_NAME)
_CONFIG_OPTION = re.compile(r'--config "([^"]+)/(?:gateway|keyserver|tracker)\.toml"')


def plan_relocation(directory: Path, planned: Mapping[Path, str]) -> dict[Path, str]:
    """`planned` has the other changes, which these include."""
    texts = {
        path: planned.get(path) or read_site_file(path)
        for pattern in _FILE_PATTERNS
        for path in sorted(directory.glob(pattern))
    }
    match = _CONFIG_OPTION.search("".join(texts.values()))
    if not match or Path(match[1]).resolve() == directory.resolve():
        return {}
    # Paths are quoted. In a unit, a leading "-" makes one optional.
    old_path = re.compile(rf'("-?){re.escape(match[1])}(?=[/"])')
    return {
        path: old_path.sub(lambda each: f"{each[1]}{directory}", text)
        for path, text in texts.items()
    }
