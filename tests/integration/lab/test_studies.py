import statistics

import pytest

from twinseal_lab import checks, claims, published
from twinseal_lab.run import run_lab
from twinseal_lab.studies import paper4, paper5
from twinseal_lab.systems import hybrids, signatures
from twinseal_lab.timing import StudyPlan, build_duration
from twinseal_loadtest.report.files import load_report

STEADY, NOISY = build_duration([0.99, 1.01] * 5), build_duration([0.1, 1.5] * 5)
HALF, DOUBLE = build_duration([0.49, 0.51] * 5), build_duration([1.99, 2.01] * 5)


@pytest.mark.parametrize(
    ("numerators", "bound", "expected"),
    [
        ([HALF], claims.LESS_THAN, True),
        ([STEADY], claims.LESS_THAN, False),
        ([NOISY], claims.LESS_THAN, None),
        ([HALF, NOISY], claims.LESS_THAN, None),
        ([HALF, NOISY, DOUBLE], claims.LESS_THAN, False),
        ([HALF, build_duration([0, 0])], claims.LESS_THAN, None),
        ([], claims.LESS_THAN, None),
        ([STEADY, HALF], claims.AT_MOST, True),
        ([STEADY], claims.APPROXIMATELY_EQUAL, True),
        ([HALF], claims.APPROXIMATELY_EQUAL, False),
    ],
)
def test_evaluate_claim_derives_verdict_from_samples(numerators, bound, expected):
    cases = {str(index): (numerator, STEADY) for index, numerator in enumerate(numerators)}
    assert claims.evaluate_claim("", "", cases, bound).held is expected


def test_evaluate_claim_reports_ratio_with_confidence_interval():
    # The standard error of 1, 2, 3 is 0.577, or 0.289 of the mean; t is 4.30; e ** 1.24 is 3.46.
    finding = claims.evaluate_claim(
        "", "A / B", {"10 MB": (build_duration([1, 2, 3]), build_duration([4, 4, 4]))}
    )
    assert finding.evidence.endswith("10 MB: 0.500 (0.145 to 1.73).")


@pytest.mark.parametrize("system", hybrids.SYSTEM_NAMES)
@pytest.mark.parametrize("measure", published.FILE_MEASURES)
def test_paper2_published_values_match_published_means(measure, system):
    per_file = [
        published.get_file_measurement(measure, system, file_type).value
        for file_type in published.FILE_SIZES_KB
    ]
    mean = published.get_file_measurement(measure, system, None).value
    assert statistics.fmean(per_file) == pytest.approx(mean, rel=1e-3)


@pytest.mark.parametrize(
    ("full", "expected_text", "expected_description"),
    [(True, paper4._MESSAGE, "4 runs of 16"), (False, b"abcd", "4 runs of 1, scaled up")],
)
def test_paper4_times_whole_message_with_slow_key_only_in_full_mode(
    full, expected_text, expected_description, monkeypatch
):
    def fake_time_call(action, *arguments):
        initial_count = len(encrypted_bytes)
        return action(*arguments), len(encrypted_bytes) - initial_count or 1

    encrypted_bytes = []
    monkeypatch.setattr(paper4, "time_call", fake_time_call)
    timing = paper4._time_characters(
        StudyPlan(2, full), "", lambda byte: encrypted_bytes.append(byte) or byte, int
    )
    assert (bytes(encrypted_bytes[1:]), timing.sample_description) == (
        expected_text,
        expected_description,
    )
    assert timing.steps["Encryption"].value == 64


@pytest.mark.parametrize("full", [True, False])
def test_paper5_generates_longest_rsa_keys_only_in_full_mode(full, monkeypatch):
    monkeypatch.setattr(paper5, "_SLOW_BITS", 1024)
    plan = StudyPlan(2, full, quick=True)
    generation_table = next(
        b for b in paper5.run_study(plan) if getattr(b, "title", "") == "Key generation"
    )
    assert (
        (generation_table.rows[1][1] == "left to --full")
        == bool(plan.skipped_measurements)
        == (not full)
    )


def test_run_lab_stops_on_failed_check_and_saves_finished_studies(tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "verify_ecnr", lambda *_: True)
    monkeypatch.setattr("twinseal_loadtest.report.charts.render_chart", lambda *_: "")
    with pytest.raises(checks.CheckFailedError, match="ECNR"):
        run_lab(["3", "5"], StudyPlan(2, quick=True), tmp_path, None)
    summary, paper3_section = load_report(tmp_path).sections
    assert paper3_section.title.startswith("Paper 3")
    assert "not finished: 5" in summary.blocks[-1]
