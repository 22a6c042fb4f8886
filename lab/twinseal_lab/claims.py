"""Evaluation of a paper's claim as a bound on the ratio of two measurements."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from twinseal_loadtest.report.formatting import format_quantity
from twinseal_loadtest.report.model import Finding, Measured

EVALUATION_RULE = (
    "A conclusion is a bound on the ratio of two figures, in each case that the paper names."
    " “Faster” or “less” means by at least 5%. It held if the ratio's 95% confidence interval is"
    " within the bound in every case, did not hold if the interval is outside it in any, and is"
    " otherwise undecided, which is common on a busy machine."
)
# Student's t for a two-sided 95% interval, by degrees of freedom.
_STUDENT_T = {
    1: 12.71,
    2: 4.30,
    3: 3.18,
    4: 2.78,
    5: 2.57,
    6: 2.45,
    7: 2.36,
    8: 2.31,
    9: 2.26,
    19: 2.09,
}
_MAX_LISTED_CASES = 6
_OUTCOME_LABELS = {True: "held", False: "failed", None: "too close to call"}


class Bound(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"between {self.low:g} and {self.high:g}" if self.low else f"under {self.high:g}"


LESS_THAN = Bound(0, 0.95)
AT_MOST = Bound(0, 1.1)
APPROXIMATELY_EQUAL = Bound(0.9, 1.1)
Cases = Mapping[str, tuple[Measured, Measured]]


class _Ratio(NamedTuple):
    value: float
    low: float
    high: float

    def is_within(self, bound: Bound) -> bool | None:
        if bound.low <= self.low and self.high <= bound.high:
            return True
        return False if self.high < bound.low or bound.high < self.low else None


def evaluate_claim(claim: str, ratio_label: str, cases: Cases, bound: Bound = LESS_THAN) -> Finding:
    ratios = {
        case: _compute_ratio(*pair)
        for case, pair in cases.items()
        if all(measurement.value for measurement in pair)
    }
    if not ratios:
        return Finding(claim=claim, held=None, evidence="This run has no figures to judge it by.")
    outcomes = {case: ratio.is_within(bound) for case, ratio in ratios.items()}
    counts = Counter(outcomes.values())
    held = False if counts[False] else None if counts[None] or len(ratios) < len(cases) else True
    outcome_summary = ", ".join(
        f"{counts[key]} {label}" for key, label in _OUTCOME_LABELS.items() if counts[key]
    )
    listed_cases, heading = list(ratios), "Ratios"
    if len(listed_cases) > _MAX_LISTED_CASES:
        ordered = sorted(ratios, key=lambda case: ratios[case].value)
        listed_cases, heading = [ordered[0], ordered[-1]], "Least and greatest"
    formatted_ratios = "; ".join(f"{case}: {_format_ratio(ratios[case])}" for case in listed_cases)
    evidence = (
        f"Claimed: {ratio_label} is {bound}. Cases: {outcome_summary}."
        f" {heading}: {formatted_ratios}."
    )
    return Finding(claim=claim, held=held, evidence=evidence)


def _compute_ratio(numerator: Measured, denominator: Measured) -> _Ratio:
    """Compute the 95% interval on a log scale, with the smaller sample's degrees of freedom."""
    operands, value = (numerator, denominator), numerator.value / denominator.value
    degrees_of_freedom = min(len(operand.samples) for operand in operands) - 1
    if not degrees_of_freedom:  # a single sample, such as a key size, has no variance
        return _Ratio(value, value, value)
    standard_error = math.hypot(
        *(
            (measurement.spread or 0) / measurement.value / math.sqrt(len(measurement.samples))
            for measurement in operands
        )
    )
    factor = math.exp(
        _STUDENT_T[max(tabulated for tabulated in _STUDENT_T if tabulated <= degrees_of_freedom)]
        * standard_error
    )
    return _Ratio(value, value / factor, value * factor)


def _format_ratio(ratio: _Ratio) -> str:
    value, low, high = (format_quantity(end, "") for end in ratio)
    return value if low == high else f"{value} ({low} to {high})"
