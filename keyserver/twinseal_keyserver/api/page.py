"""The HTML page for fingerprint look-ups, and the add-ons' downloads and update manifest."""

import re

import jinja2
from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from twinseal.address import canonicalize_address
from twinseal.errors import AddressError
from twinseal.keys.jose import Json
from twinseal.keys.public import PublicKey, format_fingerprint
from twinseal_keyserver.directory.expiry import format_date
from twinseal_keyserver.errors import NotFoundError
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.web.addon import build_update_manifest, find_offered_files

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("twinseal_keyserver"), autoescape=True)
_TEMPLATES.filters["format_fingerprint"] = format_fingerprint
_TEMPLATES.filters["format_date"] = format_date
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:;"
    " form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def render_page(template: str, status: int = 200, /, **template_context: object) -> HTMLResponse:
    html = _TEMPLATES.get_template(template).render(**template_context)
    return HTMLResponse(html, status, _HEADERS)


def _get_base_url(request: Request) -> str:
    return str(request.base_url.replace(scheme="https"))  # a proxy may terminate TLS


def create_router(server: KeyServer) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def render_lookup_page(request: Request, address: str = "") -> HTMLResponse:
        addresses, template_context = [], Json()
        try:
            if query := address.strip():
                bracketed = re.search(r"<([^<>]*)>$", query)  # Bob Smith <bob@example.org>
                addresses = [canonicalize_address(bracketed[1].strip() if bracketed else query)]
        except AddressError:
            template_context["error"] = (
                "That is not a mail address. Type all of it, like name@example.org."
            )
        directory_keys, claims_by_address = server.lookup.resolve_claims(addresses)
        for claims in claims_by_address.values():
            if isinstance(claims, str):
                template_context["error"] = f"Nothing can be said about this address now: {claims}."
            else:
                prefix = "owner_" if "owner_key" in claims else ""
                public_keys = {
                    name: (token := claims.get(prefix + name)) and PublicKey.parse(token)
                    for name in ("key", "recovery")
                }
                status = {"status": "key"} if prefix else {}
                template_context["answer"] = claims | public_keys | status
        return render_page(
            "page.html",
            query=address[:320],
            server_url=_get_base_url(request).rstrip("/"),
            domains=server.settings.domains,
            directory=directory_keys.current.public.fingerprint,
            has_reader=bool(server.lookup.reader.announced_url),
            addon_files=find_offered_files(server.settings.addon),
            **template_context,
        )

    @router.get("/{stem}.xpi")
    def download_addon(stem: str) -> FileResponse:
        name = f"{stem}.xpi"
        if not (path := find_offered_files(server.settings.addon).get(name)):
            raise NotFoundError("this server was installed without that add-on")
        headers = {"Cache-Control": "no-cache"}  # a cached file would fail `update_hash`
        return FileResponse(
            path, headers=headers, media_type="application/x-xpinstall", filename=name
        )

    @router.get("/updates.json")
    def get_update_manifest(request: Request) -> JSONResponse:
        manifest = build_update_manifest(server.settings.addon, _get_base_url(request))
        return JSONResponse(manifest, headers=_HEADERS)

    return router
