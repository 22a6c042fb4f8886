"""Dispatch of messages from both listeners to worker threads, the gateway and re-injection."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from twinseal import limits
from twinseal.io.remote_calls import RemoteCalls
from twinseal.io.worker_pool import WorkerPool
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.metrics import get_traffic_metrics, record_unprocessed_recipients
from twinseal_gateway.model import Envelope, Reply, merge_replies
from twinseal_gateway.tracking.reporter import Reporter
from twinseal_milter.admission import MAX_SUSPENDED_MESSAGES, Admission
from twinseal_milter.reinjection import Reinjector
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.smtp.server import Transaction

# A separate, small pool for large messages bounds memory and keeps them from delaying small ones.
_LARGE_BYTES = limits.MIB
_LARGE_WORKERS = 2
_SMALL_WORKERS = 8
# Per RemoteCalls instance (three), over all workers. Postfix has 100 smtpd processes by default.
_MAX_STALLED_MILTER_SESSIONS = 16


class Dispatcher:
    """`gateway` may be replaced at any time; a message keeps the instance that it started with."""

    def __init__(self, settings: ServiceSettings, gateway: Gateway, reporter: Reporter) -> None:
        self.gateway = gateway
        self.reporter = reporter
        max_threads = settings.max_messages + MAX_SUSPENDED_MESSAGES
        self._large_pool = WorkerPool(_LARGE_WORKERS, max_threads)
        self._small_pool = WorkerPool(_SMALL_WORKERS, max_threads)
        self.check_pool = WorkerPool(_SMALL_WORKERS, max_threads)
        self.admission = Admission(settings, [self._large_pool, self._small_pool, self.check_pool])
        if settings.milter:
            RemoteCalls.max_stalled = max(2, _MAX_STALLED_MILTER_SESSIONS // settings.worker_count)
        self._reinjector = Reinjector(settings)

    async def process_message(
        self, envelope: Envelope, transaction: Transaction
    ) -> Sequence[Reply]:
        pool = self._large_pool if transaction.size > _LARGE_BYTES else self._small_pool
        metrics, task = (
            get_traffic_metrics(envelope.origin),
            partial(self._process_message, envelope, transaction),
        )
        replies = await asyncio.wrap_future(pool.submit_task(task))
        metrics.received_bytes.inc(transaction.size)
        metrics.messages[merge_replies(replies).outcome].inc()
        return replies

    async def run_check[Result](self, check: Callable[[], Result]) -> Result:
        """Run a `check` that may block on a lookup, such as `Gateway.check_recipient`."""
        return await asyncio.wrap_future(self.check_pool.submit_task(check))

    def close_stale_connections(self) -> None:
        self._reinjector.close_stale_connections()

    def close_connections(self) -> None:
        self._reinjector.close_connections()

    def _process_message(self, envelope: Envelope, transaction: Transaction) -> Sequence[Reply]:
        gateway = self.gateway
        with transaction.spool as spool:
            try:
                prepared = self._reinjector.prepare_envelope(gateway, envelope, spool)
            except Exception as error:
                record_unprocessed_recipients(envelope, reply := get_error_reply(error))
                self.reporter.add_rejection(envelope, reply)
                return [reply] * len(envelope.recipients)
            abandoned = transaction.abandoned
            relay = partial(self._reinjector.relay_message, gateway, prepared, abandoned)
            replies = [result.reply for result in gateway.process_message(prepared, spool, relay)]
        self.reporter.add_message(envelope)
        if prepared.recipients == envelope.recipients:
            return replies
        return [merge_replies(replies)] * len(envelope.recipients)
