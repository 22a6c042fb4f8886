import pytest
from pydantic import ValidationError

from twinseal_keyserver.api.link_transfers import parse_range
from twinseal_keyserver.links.settings import LinkSettings


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("bytes=0-0", range(1)),
        ("bytes=10-", range(10, 100)),
        ("bytes=90-500", range(90, 100)),
        ("bytes=-10", range(90, 100)),
        ("bytes=-500", range(100)),
        ("bytes=100-", range(0)),
        ("bytes=200-300", range(0)),
        ("bytes=-0", range(0)),
        *((each, None) for each in ("", "bytes=-", "bytes=5-1", "bytes=0-1,5-6", "items=0-1")),
        ("bytes=" + "9" * 5000 + "-", None),
    ],
)
def test_parse_range(field, expected):
    assert parse_range(field, 100) == expected


@pytest.mark.parametrize(
    "endpoint",
    ["s3.a.test", "http://s3.a.test", "https://s3.a.test/bucket", "https://u:p@s3.a.test", ""],
)
def test_s3_endpoint_must_be_a_bare_https_url(tmp_path, endpoint):
    (secret := tmp_path / "secret").write_text("key")
    table = {"bucket": "mail", "access_key": "id", "secret_key_file": str(secret)}
    settings = LinkSettings(s3=table | {"endpoint": " https://s3.a.test:9000/ "})
    assert settings.s3.endpoint == "https://s3.a.test:9000"
    with pytest.raises(ValidationError, match="must be a URL with no bucket"):
        LinkSettings(s3=table | {"endpoint": endpoint})


def test_link_store_needs_a_backend():
    with pytest.raises(ValidationError, match="give either a directory"):
        LinkSettings(quota_bytes=1)
