"""The client of the key server's tracking routes, for admins."""

from collections.abc import Sequence
from itertools import batched

from pydantic import TypeAdapter

from twinseal.directory.admin import AdminClient
from twinseal.tracking.model import MAX_PAGE_SIZE, Node, TraceQuery, TraceResult

_PAGE_SIZE = 200  # with their steps, far below the limit of a response


class TrackingAdminClient:
    def __init__(self, admin: AdminClient) -> None:
        self._admin = admin

    def search_stories(self, query: TraceQuery, limit: int | None = None) -> TraceResult:
        return self._fetch_pages("tracking/searches", query, limit)

    def list_queue(self, query: TraceQuery, limit: int | None = None) -> TraceResult:
        return self._fetch_pages("tracking/queue", query, limit)

    def list_nodes(self) -> list[Node]:
        return TypeAdapter(list[Node]).validate_python(self._admin.list_items("tracking/nodes"))

    def request_retries(self, queue_ids: Sequence[str]) -> list[str]:
        """Return those of `queue_ids` that are in a queue."""
        return [
            queue_id
            for batch in batched(queue_ids, MAX_PAGE_SIZE, strict=False)
            for queue_id in self._admin.post_update("tracking/retries", queue_ids=batch)["items"]
        ]

    def _fetch_pages(self, path: str, query: TraceQuery, limit: int | None) -> TraceResult:
        """Up to `limit` stories, or all. `next_cursor` is set if there are more."""
        result, adapter = TraceResult([], [], query.cursor), TypeAdapter(TraceResult)
        while page_size := min(_PAGE_SIZE, limit - len(result.stories) if limit else _PAGE_SIZE):
            body = query.model_dump() | {"limit": page_size, "cursor": result.next_cursor}
            page = adapter.validate_python(self._admin.post_update(path, **body))
            result = TraceResult(result.stories + page.stories, page.gaps, page.next_cursor)
            if not page.next_cursor:
                break
        return result
