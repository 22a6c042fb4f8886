"""Link storage in an S3-compatible bucket."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from twinseal_keyserver.errors import StoreFullError, UnavailableError
from twinseal_keyserver.links.settings import S3Settings
from twinseal_keyserver.links.storage import READ_BYTES, Storage

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
    proxies={},
    defaults_mode="standard",  # "auto" would query the instance metadata service
    s3={"addressing_style": "path"},
    # Many compatible servers reject the trailing checksums that botocore adds by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# The account's own AWS files could name a profile, a role or a credential program.
_SESSION_VARIABLES = {
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
    "profile": (None, None, None, None),
}
_FULL_STATUS = 507


class S3Storage(Storage):
    """Uses only the configured endpoint and key. It never searches for credentials."""

    def __init__(self, settings: S3Settings) -> None:
        self._bucket = settings.bucket
        self._prefix = settings.prefix and f"{settings.prefix.rstrip('/')}/"
        self.name = f"{settings.endpoint}/{self._bucket}/{self._prefix}"
        self._client = Session(_SESSION_VARIABLES).create_client(
            "s3",
            endpoint_url=settings.endpoint,
            region_name=settings.region,
            aws_access_key_id=settings.access_key,
            aws_secret_access_key=settings.secret_key,
            verify=str(settings.ca_file) if settings.ca_file else True,
            config=_CONFIG,
        )

    def write_part(self, blob_id: str, index: int, data: bytes | bytearray) -> None:
        with self._translate_errors():
            self._client.put_object(**self._locate_part(blob_id, index), Body=data)

    def read_part(self, blob_id: str, index: int, start: int, stop: int) -> Generator[bytes]:
        with self._translate_errors():
            response = self._client.get_object(
                **self._locate_part(blob_id, index), Range=f"bytes={start}-{stop - 1}"
            )
            with closing(response["Body"]) as body:
                yield from body.iter_chunks(READ_BYTES)

    def list_part_sizes(self, blob_id: str) -> dict[int, int]:
        objects = self._list_entries("Contents", Prefix=f"{self._prefix}{blob_id}/")
        sizes = {each["Key"].rpartition("/")[2]: each["Size"] for each in objects}
        return {int(name): size for name, size in sizes.items() if name.isdecimal()}

    def list_blob_ids(self) -> list[str]:
        prefixes = self._list_entries("CommonPrefixes", Prefix=self._prefix, Delimiter="/")
        return [each["Prefix"].removeprefix(self._prefix).rstrip("/") for each in prefixes]

    def delete_blob(self, blob_id: str) -> None:
        """One by one, as servers disagree on the checksum that DeleteObjects requires."""
        for index in self.list_part_sizes(blob_id):
            with self._translate_errors():
                self._client.delete_object(**self._locate_part(blob_id, index))

    def _locate_part(self, blob_id: str, index: int) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}{blob_id}/{index}"}

    def _list_entries(self, member: str, **query: str) -> list[dict[str, Any]]:
        with self._translate_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, **query
            )
            return [entry for page in pages for entry in page.get(member, ())]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            code = error.response.get("Error", {}).get("Code", "")
            is_full = status == _FULL_STATUS or "QuotaExceeded" in code
            error_type = StoreFullError if is_full else UnavailableError
            raise error_type(f"the link store {self.name} failed: {status} {code}") from None
        except BotoCoreError as error:
            cause = type(error).__name__
            raise UnavailableError(f"the link store {self.name} failed: {cause}") from None
