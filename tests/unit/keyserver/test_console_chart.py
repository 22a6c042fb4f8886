from twinseal.tracking.model import Status, StoryCount
from twinseal_keyserver.console.chart import PERIODS, build_chart


def test_chart_stacks_each_count_in_its_series_and_hour():
    rows = [
        (0, "sealed", Status.DELIVERED, 50),
        (0, "link", Status.DEFERRED, 4),
        (0, "code", Status.DELIVERED, 7),
        (0, "journal", Status.DELIVERED, 99),
        (23, "none", Status.DELIVERED, 2),  # a bounce, which passes no gateway
        (23, "none", Status.HELD, 3),
        (23, "none", Status.REFUSED, 5),
        (24, "sealed", Status.DELIVERED, 99),
    ]
    counts = [StoryCount(hour * 3600, "outbound", *rest) for hour, *rest in rows]
    chart = build_chart(counts, PERIODS["day"], 0)
    stacks = {
        column.label: [(each.series, each.height, each.top) for each in column.segments]
        for column in chart.columns
        if column.segments
    }
    assert stacks == {
        "00:00": [("sealed", 50, 50), ("code", 11, 61)],
        "23:00": [("other", 2, 2), ("pending", 3, 5), ("refused", 5, 10)],
    }
    assert (chart.total, chart.maximum) == (71, 80)
