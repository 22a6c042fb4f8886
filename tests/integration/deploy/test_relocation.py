"""A site that is restored into another directory."""

import pytest

from support.programs import run_twinseal


@pytest.mark.parametrize("mta", ["exim", "postfix"])
def test_upgrade_points_every_file_at_the_new_directory(tmp_path, mta):
    old, new, passphrase = tmp_path / "old", tmp_path / "new", tmp_path / "passphrase"
    passphrase.write_text("a long passphrase")
    run_twinseal("init", old, "--domain", "a.test", "--mta", mta)
    options = [tmp_path / "site.backup", "--passphrase-file", passphrase]
    run_twinseal("backup", *options, "--site", old)
    assert b"twinseal upgrade --write" in run_twinseal("restore", *options, "--site", new).stdout
    run_twinseal("upgrade", "--write", "--site", new)

    for path in (*old.glob("systemd/*"), old / "tracker.toml"):
        expected = path.read_text().replace(str(old), str(new))
        assert (new / path.relative_to(old)).read_text() == expected
    paths = [each for each in new.glob("*.*") if each.suffix != ".before-upgrade"]
    assert [each.name for each in paths if bytes(old) in each.read_bytes()] == []
