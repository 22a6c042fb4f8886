"""The ratios that `twinseal bench` derives from its runs."""

from twinseal_loadtest.bench.harness.results import (
    compute_speedup,
    compute_time_ratio,
    create_lower_bound,
)


def test_median_is_taken_over_the_ratios_within_rounds():
    seconds = {"Twinseal": [1, 2, 8], "peer": [4, 20, 16]}
    measurement = compute_speedup("seal", seconds, None, by_median=True)
    assert measurement.value == 4  # the ratio of the medians would be 8


def test_each_ratio_is_against_the_peer_that_is_best_by_it():
    seconds = {"Twinseal": [1, 1, 1], "erratic": [2, 9, 9], "steady": [3, 3, 3], "skipped": [20]}
    assert compute_speedup("seal", seconds, None).ratios == (2, 3)


def test_target_applies_to_the_selected_ratio():
    seconds, target = {"Twinseal": [1, 4, 4], "peer": [4, 4, 4]}, create_lower_bound(2)
    assert compute_speedup("seal", seconds, target).met
    assert not compute_speedup("seal", seconds, target, by_median=True).met


def test_time_ratio_divides_the_first_contender_by_the_second():
    seconds = {"Twinseal": [2, 6, 6], "copying": [1, 2, 2]}
    assert compute_time_ratio("seal", seconds, None).ratios == (2, 3)
