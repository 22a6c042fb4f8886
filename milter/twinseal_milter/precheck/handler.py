"""The gateway's side of a precheck. Every failure is answered with `HOP_REQUIRED`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from prometheus_client import Counter

from twinseal import limits
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.worker_pool import WorkerPool
from twinseal_gateway.metrics import get_traffic_metrics
from twinseal_gateway.model import HOP_REQUIRED, Envelope, Origin, RelayPermission
from twinseal_gateway.precheck import UnchangedPlan, plan_unchanged_delivery
from twinseal_milter.dispatcher import Dispatcher
from twinseal_milter.precheck.protocol import Approval, PrecheckRequest
from twinseal_milter.reinjection import format_alias_origin
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.smtp.server import SmtpEnvelope, SmtpService
from twinseal_milter.spool import MessageSpool

# Shorter than Exim's timeout in exim-parts.j2, so that Exim receives what was recorded.
_TIMEOUT_SECONDS = 0.5
_MIN_BYTES_PER_SECOND = 50 * limits.MIB
_LARGE_WORKERS = 2
_PRECHECKS = Counter("twinseal_prechecks", "Messages that Exim asked about.", ["result"])


class PrecheckHandler:
    def __init__(
        self, settings: ServiceSettings, dispatcher: Dispatcher, service: SmtpService, login: str
    ) -> None:
        self._settings = settings
        self._dispatcher = dispatcher
        self._service = service
        self._login = login
        self._large_pool = WorkerPool(_LARGE_WORKERS, settings.max_messages)

    async def answer_request(
        self, line: bytes, read_body: Callable[[int], AsyncIterator[bytes]]
    ) -> str:
        """`read_body` asks the client for a body of that many bytes."""
        try:
            request = PrecheckRequest.parse(line)
        except ValueError:
            return str(HOP_REQUIRED)
        check_password = self._service.check_password
        if not (check_password and check_password(self._login, request.secret)):
            return "535 5.7.8 Authentication credentials invalid"
        reply = await self._check_request(request, read_body)
        _PRECHECKS.labels("unchanged" if reply else "hop").inc()
        return reply or str(HOP_REQUIRED)

    async def _check_request(
        self, request: PrecheckRequest, read_body: Callable[[int], AsyncIterator[bytes]]
    ) -> str:
        settings, admission = self._settings, self._dispatcher.admission
        mail = SmtpEnvelope(self._login, request.auth_parameter, request.sender, request.recipients)
        envelope = self._service.build_envelope(mail)
        if (
            not envelope
            or envelope.origin not in (Origin.SUBMITTED, Origin.INBOUND)
            or envelope.recipients != request.recipients
            or request.body_size > settings.max_message_bytes
            or admission.check_capacity(request.body_size)
            or admission.acquire_slot(spool_key := object(), envelope)
        ):
            return ""
        timeout = _TIMEOUT_SECONDS + request.body_size / _MIN_BYTES_PER_SECOND
        deadline = time.monotonic() + timeout
        try:
            spool = await self._receive_message(request, read_body)
            return await self._run_check(envelope, spool, deadline) if spool else ""
        finally:
            admission.release_slot(spool_key)

    async def _receive_message(
        self, request: PrecheckRequest, read_body: Callable[[int], AsyncIterator[bytes]]
    ) -> MessageSpool | None:
        """Spool the bytes that LMTP would deliver. None if those are in doubt."""
        spool = MessageSpool(self._settings.spool, self._settings.max_message_bytes)
        has_cr, last_byte, is_complete = False, b"", False

        def write_block(block: bytes) -> None:
            nonlocal has_cr, last_byte
            has_cr, last_byte = has_cr or b"\r" in block, block[-1:] or last_byte
            spool.write(block.replace(LF, CRLF))

        try:
            write_block(request.header)
            write_block(request.body)
            if len(request.body) < request.body_size:
                async for block in read_body(request.body_size):
                    write_block(block)
            is_complete = last_byte == LF and not has_cr and not spool.failure
        finally:
            if not is_complete:
                spool.file.close()
        return spool if is_complete else None

    async def _run_check(self, envelope: Envelope, spool: MessageSpool, deadline: float) -> str:
        pool = self._large_pool if spool.size > limits.MIB else self._dispatcher.check_pool
        future = pool.submit_task(partial(self._check_message, envelope, spool, deadline))
        result = asyncio.wrap_future(future)
        # Freeing a large file and recording the result are slow, so the reply precedes both.
        future.add_done_callback(lambda _future: spool.file.close())
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                approved = await result
        except Exception:  # LMTP will report it, if it recurs
            return ""
        if not (approved and self._settings.reinject):
            return ""
        plan, approval = approved
        asyncio.get_running_loop().call_soon(self._record_approval, plan, spool.size)
        return approval.format_reply(envelope.queue_id, self._settings.reinject.secret)

    def _check_message(
        self, envelope: Envelope, spool: MessageSpool, deadline: float
    ) -> tuple[UnchangedPlan, Approval] | None:
        if time.monotonic() > deadline:
            return None
        plan = plan_unchanged_delivery(self._dispatcher.gateway, envelope, spool.file)
        return (plan, self._build_approval(plan)) if plan else None

    def _record_approval(self, plan: UnchangedPlan, size: int) -> None:
        plan.record_results()
        self._dispatcher.reporter.add_message(plan.context.envelope)
        traffic = get_traffic_metrics(plan.context.envelope.origin)
        traffic.received_bytes.inc(size)
        traffic.messages["delivered"].inc()

    def _build_approval(self, plan: UnchangedPlan) -> Approval:
        remote = plan.copies.get(RelayPermission.ANYWHERE)
        if not (local := plan.copies.get(RelayPermission.INSIDE)):
            return Approval(RelayPermission.ANYWHERE, "", (), (), plan.added_fields)
        check_address = partial(self._dispatcher.gateway.check_directory_address, users_only=True)
        return Approval(
            RelayPermission.INSIDE,
            format_alias_origin(plan.context.envelope, local),
            [each for each in local.recipients if not check_address(each)],
            remote.recipients if remote else (),
            plan.added_fields,
        )
