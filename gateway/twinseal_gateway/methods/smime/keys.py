"""The gateway's S/MIME state for one configuration."""

from twinseal.directory.client import DirectoryClient
from twinseal.smime.algorithms import Algorithms
from twinseal_gateway.methods.base import MethodDependencies
from twinseal_gateway.methods.smime.correspondents import Correspondents
from twinseal_gateway.methods.smime.identities import LocalIdentities
from twinseal_gateway.methods.smime.mirror import Mirror
from twinseal_gateway.methods.smime.settings import SmimeSettings
from twinseal_gateway.policy.patterns import PatternIndex


class SmimeKeys:
    def __init__(
        self, settings: SmimeSettings, directory: DirectoryClient, dependencies: MethodDependencies
    ) -> None:
        keys, cache_directory = dependencies.keys, dependencies.settings.cache
        self.settings = settings
        self.mirror = Mirror(
            cache_directory, directory, lambda: next(iter(keys.get_keyrings().values())).current
        )
        self.correspondents = Correspondents(dependencies, self.mirror)
        self.identities = LocalIdentities(
            self.mirror, keys, dependencies.accounts, issues_certificates=settings.issue
        )
        self._partner_index = PatternIndex([each.recipients for each in settings.partners])
        self._algorithms = [each.to_algorithms() for each in settings.partners]

    def get_algorithms(self, address: str) -> Algorithms:
        """Those of the first `[[smime.partner]]` that matches `address`."""
        matches = self._partner_index.find_rules(address)
        return self._algorithms[(matches & -matches).bit_length() - 1] if matches else Algorithms()
