"""Loading the keys and the trust of either format, each when it is first needed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from twinseal.access_code import AccessCode, InvalidAccessCodeError
from twinseal.directory.pin import Pin
from twinseal.directory.revocations import load_user_revocations
from twinseal.errors import BadKeyError
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.keys.keyring import Keyring
from twinseal.keys.secret import SecretKey
from twinseal.trust import TrustResolver, trust_keys
from twinseal_cli.message_input import is_twinseal_key_file, is_x509_file
from twinseal_cli.opening.options import KeyOptions
from twinseal_cli.passphrase import Passphrase, require_terminal
from twinseal_cli.startup import suspend_gc

if TYPE_CHECKING:
    from twinseal_cli.opening.smime import SmimeOpener


class SealedCredentials(NamedTuple):
    keys: Sequence[SecretKey | AccessCode]
    trust: TrustResolver


class Credentials:
    """A file of unknown format, such as a pipe, goes to the format that is loaded first."""

    def __init__(self, options: KeyOptions) -> None:
        self._options, self._code = options, options.code
        self._key_paths, self._trusted_paths = list(options.key_paths), list(options.trusted_paths)
        self._passphrases = [Passphrase(path) for path in options.passphrase_paths]

    def prompt_for_missing_code(self) -> None:
        if self._code is None and not self._options.key_paths:
            require_terminal("give --key, or an access code as --code")
            self._code = click.prompt(
                "Access code (for a key, run again with --key)", hide_input=True, err=True
            )

    def load_keys(self) -> list[str]:
        """Load every key now, as a worker process cannot prompt. Returns their fingerprints."""
        keys = self.sealed.keys
        fingerprints = [key.public.fingerprint for key in keys if isinstance(key, SecretKey)]
        if self._key_paths or self._trusted_paths:
            fingerprints += [each.certificate.sha256.hex() for each in self.smime.identities]
        return fingerprints

    @cached_property
    def sealed(self) -> SealedCredentials:
        try:
            codes = [] if self._code is None else [AccessCode.parse(self._code)]
        except InvalidAccessCodeError as error:
            raise click.UsageError(str(error)) from None
        key_paths = _take_paths(self._key_paths, is_x509_file)
        keyrings = [self._unlock_file(load_keyring, path) for path in key_paths]
        keys = {key.public: key for keyring in keyrings for key in keyring.keys}
        trust = _build_trust(keyrings, _take_paths(self._trusted_paths, is_x509_file))
        return SealedCredentials([*keys.values(), *codes], trust)

    @cached_property
    def smime(self) -> SmimeOpener:
        with suspend_gc():
            from twinseal.smime.pki.files import load_identities
            from twinseal_cli.opening.smime import SmimeOpener

        key_paths = _take_paths(self._key_paths, is_twinseal_key_file)
        return SmimeOpener(
            [each for path in key_paths for each in self._unlock_file(load_identities, path)],
            _take_paths(self._trusted_paths, is_twinseal_key_file),
            self._options.allows_private_responders,
        )

    def _unlock_file[Keys](
        self, load: Callable[[Path, Callable[[], str]], Keys], path: Path
    ) -> Keys:
        """Try each passphrase file. Without one, prompt for this key's passphrase."""
        label = f"Passphrase of {path}" if len(self._options.key_paths) > 1 else "Passphrase"
        *others, last = self._passphrases or [Passphrase(None, label)]
        for passphrase in others:
            with suppress(BadKeyError):
                return load(path, passphrase.read_existing_passphrase)
        return load(path, last.read_existing_passphrase)


def _take_paths(paths: list[Path], is_other_format: Callable[[Path], bool]) -> list[Path]:
    """Remove from `paths`, and return, those that are not of the other format."""
    taken = [path for path in paths if not is_other_format(path)]
    paths[:] = [path for path in paths if path not in taken]
    return taken


def _build_trust(keyrings: Sequence[Keyring], paths: Sequence[Path]) -> TrustResolver:
    """The key servers are asked in the order of `keyrings`."""
    own_keys = [key.public for keyring in keyrings for key in keyring.keys]
    trust = trust_keys([*own_keys, *map(load_public_key, paths)])
    pins = {pin.fingerprint: pin for each in keyrings if (pin := Pin.from_keyring(each))}
    if not pins:
        return load_user_revocations().restrict_trust(trust)
    from twinseal.directory.cache import create_reader_trust, create_user_client

    for pin in reversed(pins.values()):
        trust = create_reader_trust(create_user_client(pin), trust)
    return trust
