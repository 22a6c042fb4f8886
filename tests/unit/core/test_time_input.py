from datetime import UTC, datetime

import pytest

from twinseal.time_input import parse_datetime, parse_inclusive_end

NOW = datetime(2027, 1, 8, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7d", "2027-01-01T12:00Z"),
        (" 1.5 H ", "2027-01-08T10:30Z"),
        ("999999w", "1970-01-01T00:00Z"),
        ("2026-03-31 17:00 utc", "2026-03-31T17:00Z"),
        ("2026-03-31t17:00+02:00", "2026-03-31T15:00Z"),
        ("1965-03-31 08:00", "1965-03-31T08:00Z"),
    ],
)
def test_ages_and_times_are_parsed(monkeypatch, text, expected):
    monkeypatch.setattr("time.time", NOW.timestamp)
    assert parse_datetime(text) == parse_inclusive_end(text) == datetime.fromisoformat(expected)


def test_inclusive_end_of_a_date_is_the_end_of_that_day():
    assert parse_datetime("2026-03-31") == datetime(2026, 3, 31, tzinfo=UTC)
    assert parse_inclusive_end("2026-03-31") == datetime(2026, 3, 31, 23, 59, 59, 999999, UTC)


@pytest.mark.parametrize("text", ["", "yesterday", "03/04/2026", "7", "-7d", "2026-02-30"])
def test_other_text_is_rejected(text):
    with pytest.raises(ValueError, match="is not an age like"):
        parse_inclusive_end(text)
