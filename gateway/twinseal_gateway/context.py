"""The long-lived objects that one configuration creates."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from twinseal.address import get_domain
from twinseal.errors import LookupFailedError
from twinseal_gateway import metrics
from twinseal_gateway.accounts.cache import AccountCache, describe_unknown_group
from twinseal_gateway.dkim.signing import Signer, load_signing_key
from twinseal_gateway.dns import DnsResolver
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.methods.base import MethodDependencies, load_method_classes
from twinseal_gateway.methods.openpgp import method as openpgp_method
from twinseal_gateway.methods.openpgp.keys import OpenPgpKeys
from twinseal_gateway.methods.smime import method as smime_method
from twinseal_gateway.policy.auto_replies import OpenedMessageIndex
from twinseal_gateway.policy.content_rules import ContentPolicy
from twinseal_gateway.policy.routing import Router
from twinseal_gateway.policy.rules import Policy
from twinseal_gateway.policy.senders import SenderPolicy
from twinseal_gateway.postfix.aliases import AliasReader, check_tables_readable
from twinseal_gateway.postfix.tables import PostfixConfiguration
from twinseal_gateway.settings import GatewaySettings

if TYPE_CHECKING:
    from twinseal_gateway.methods.smime.keys import SmimeKeys

log = logging.getLogger("twinseal.gateway")
_REFRESH_SECONDS = 5
_ACCOUNTS_REFRESH_SECONDS = 2


class GatewayContext:
    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self.keys = KeyResolver(settings)
        self.accounts = AccountCache(settings, self.keys)
        self.policy = Policy(settings, self.accounts)
        self.senders = SenderPolicy(settings, self.keys.get_keyrings, self.accounts)
        self.opened_messages = OpenedMessageIndex(settings.cache)
        self.dns = DnsResolver(settings.nameserver)
        postconf = settings.find_postconf()
        self.postfix = (
            PostfixConfiguration(postconf, settings.get_forward_socket()) if postconf else None
        )
        dependencies = MethodDependencies(
            settings,
            self.keys,
            self.accounts,
            self.dns,
            lambda each: self.router.decide_recipient(each),
        )
        self.methods = [create_method(dependencies) for create_method in load_method_classes()]
        self.router: Router = Router(self.policy, self.methods, self.find_local_addresses)
        self.content_policy = ContentPolicy(
            settings, self.router, self.find_local_addresses, self.accounts
        )
        self.dkim_signers = [
            Signer(each.domain, each.selector, load_signing_key(each.key))
            for each in (settings.dkim.sign if settings.dkim else [])
        ]
        self._stopped = threading.Event()
        self._reported_groups: frozenset[str] = frozenset()

    @property
    def openpgp(self) -> OpenPgpKeys | None:
        """The key store that `twinseal keys openpgp` acts on."""
        (method,) = (each for each in self.methods if isinstance(each, openpgp_method.Method))
        return method.key_store

    @property
    def smime(self) -> SmimeKeys | None:
        """The certificate store that `twinseal keys smime` acts on."""
        (method,) = (each for each in self.methods if isinstance(each, smime_method.Method))
        return method.key_store

    def is_local_domain(self, domain: str) -> bool:
        """Exim never hands over the recipients in its other local domains; Postfix does."""
        return domain in self.keys.get_keyrings() or bool(
            self.postfix and self.postfix.get_tables().is_local_domain(domain)
        )

    def find_local_addresses(self, addresses: Iterable[str]) -> set[str]:
        """Those that the MTA resolves itself: in a local domain, or the name of an alias."""
        is_local = {each: self.is_local_domain(get_domain(each)) for each in addresses}
        local = {each for each in is_local if is_local[each]}
        if self.postfix and (others := is_local.keys() - local):
            aliases = AliasReader(self.postfix.get_tables()).find_virtual_aliases(others)
            local.update(each for each, alias in aliases.items() if alias.addresses != [each])
        return local

    def check_postfix_tables(self) -> None:
        """Raises `LookupFailedError` if the gateway's account cannot read one of them."""
        if self.postfix:
            check_tables_readable(
                self.postfix.get_tables(), f"postmaster@{next(iter(self.keys.get_keyrings()))}"
            )

    def start(self) -> None:
        """Start the methods, and refresh them in the background so that mail need not wait."""
        for method in self.methods:
            method.start()
        metrics.record_unsealed_policy(self.settings)
        for arguments in (
            (self._refresh_methods, _REFRESH_SECONDS),
            (self._refresh_accounts, _ACCOUNTS_REFRESH_SECONDS),
        ):
            threading.Thread(target=self._run_refresh_loop, args=arguments, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _refresh_methods(self) -> None:
        for method in self.methods:
            method.refresh()

    def _refresh_accounts(self) -> None:
        try:
            self.accounts.refresh()
        finally:
            index = self.accounts.index
            unknown_groups = index.unknown_groups if index else frozenset()
            metrics.UNKNOWN_GROUPS.set(len(unknown_groups))
            for name in unknown_groups - self._reported_groups:
                log.error("%s; mail that depends on it is deferred", describe_unknown_group(name))
            self._reported_groups = unknown_groups

    def _run_refresh_loop(self, refresh: Callable[[], None], interval_seconds: float) -> None:
        last_error = None
        while not self._stopped.is_set():
            try:
                refresh()
                last_error = None
            except LookupFailedError as error:
                if last_error != (last_error := str(error)):
                    log.warning("%s", error)
            except Exception as error:  # if this thread ended, the cache would serve for a week
                get_error_reply(error)
            self._stopped.wait(interval_seconds)
