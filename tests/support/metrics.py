"""Scraping and querying a service's Prometheus metrics."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def scrape_metrics(endpoint):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{endpoint}/metrics") as response:
        return response.read().decode()


def sum_samples(text, name, **labels):
    """Sum the samples of metric `name` in exposition `text` that have all of `labels`."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
