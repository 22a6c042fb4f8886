"""A pass-through filter on the gateway's LMTP service: the lower bound for any Exim filter."""

import asyncio
import sys
from pathlib import Path
from typing import IO

from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import Envelope, Message, RecipientResult, RelayPermission
from twinseal_gateway.pipeline.copies import build_copy
from twinseal_gateway.pipeline.delivery import RelayFunction
from twinseal_milter.service import GatewayService


class _Copier(Gateway):
    def process_message(
        self, envelope: Envelope, spool: IO[bytes], relay: RelayFunction
    ) -> list[RecipientResult]:
        read_blocks = Message(spool).read_blocks
        replies = relay(
            build_copy(
                read_blocks, envelope.recipients, envelope.sender, RelayPermission.ANYWHERE, "copy"
            )
        )
        return [RecipientResult(recipient, replies[recipient]) for recipient in envelope.recipients]


if __name__ == "__main__":
    asyncio.run(GatewayService(Path(sys.argv[1]), _Copier).run())
