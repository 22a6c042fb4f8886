"""The testbed's ports. Each node has its own address, on loopback too."""

from enum import IntEnum

from twinseal.config import Endpoint


class Port(IntEnum):
    SENDER = 9930
    READER = 9931
    STATUS = 9932
    PROMETHEUS = 9933
    SUBMISSION = 9934
    IMAP = 9935
    KEYSERVER = 9936
    MX = 9937
    SASL = 9938
    LMTP = 9939
    REINJECT = 9940
    OUTCOMES = 9941
    METRICS = 9942
    KEYSERVER_METRICS = 9943
    NO_DNS = 9944

    def to_endpoint(self, host: str) -> Endpoint:
        return Endpoint(host, self.value)
