import logging
import signal
import sys
import threading
from pathlib import Path

import click

from twinseal.service.logs import configure_logging
from twinseal_cli.services import create_config_option
from twinseal_milter.tracker.service import Tracker, create_mta
from twinseal_milter.tracker.settings import TrackerSettings


@click.command("tracker")
@create_config_option("tracker.toml")
def command(config: Path) -> None:
    """Report the mail server's log and queue to the key server, and retry mail on request."""
    configure_logging()
    settings = TrackerSettings.load(config)
    tracker = Tracker(settings, create_mta(settings))
    logging.getLogger("twinseal.tracker").info("ready")
    # Each report is one transaction with its position in the log, so it may end at any moment.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: sys.exit())
    tracker.run(threading.Event())
