"""What a running service proves itself with, and checks its callers against."""

import hmac
import time
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from pulseid.core.errors import InputError, UnauthenticatedError
from pulseid.runtime import site
from pulseid.runtime.settings import ServiceSettings
from pulseid.runtime.tokens import Identity, Role, verify_token

_SHARED = Identity(Role.OPERATOR, site.FIRST_OPERATOR, "")
_REREAD_S = 0.5


class Credentials:
    """A folder that `pulseid site` issued. Whoever presents `shared_token` is an operator."""

    def __init__(self, folder: Path, shared_token: str | None = None) -> None:
        self.authority = folder / site.AUTHORITY
        self.certificate = folder / site.CERTIFICATE
        self.key = folder / site.KEY
        try:
            self.token = (folder / site.TOKEN).read_text().strip()
            signer = x509.load_pem_x509_certificate(self.authority.read_bytes()).public_key()
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the credentials in {folder}: {error}. "
                "Give a folder that `pulseid site` issued."
            ) from None
        # Failures are not cached, so wrong tokens cannot push right ones out.
        self._verify = lru_cache(4096)(
            partial(verify_token, cast(ec.EllipticCurvePublicKey, signer))
        )
        self.identity = self._verify(self.token)
        self._shared = shared_token.encode() if shared_token else None
        self._revoked_file = folder / site.REVOKED
        self._revoked: frozenset[str] = frozenset()
        self._reread_at = 0.0

    def identify(self, token: str) -> Identity:
        if not token:
            raise UnauthenticatedError("A token is needed. Send `Authorization: Bearer TOKEN`.")
        if self._shared and hmac.compare_digest(token.encode(errors="replace"), self._shared):
            return _SHARED
        identity = self._verify(token)
        if self.is_revoked(identity):
            raise UnauthenticatedError(
                "The token has been revoked. Ask the operator for a new one."
            )
        return identity

    def tls_files(self) -> tuple[Path, Path]:
        """The key and the certificate, which listening off loopback cannot do without."""
        if not (self.key.is_file() and self.certificate.is_file()):
            raise InputError(
                f"{self.key.parent} holds no TLS certificate. Listen on loopback only, or give "
                "the credentials that `pulseid site` issued for this service."
            )
        return self.key, self.certificate

    def is_revoked(self, identity: Identity) -> bool:
        return identity.id in self.revoked

    @property
    def revoked(self) -> frozenset[str]:
        """Revocation is for good, so the set only grows."""
        if (now := time.monotonic()) > self._reread_at:
            self._reread_at = now + _REREAD_S
            self._revoked |= site.read_revoked(self._revoked_file)
        return self._revoked

    def add_revoked(self, ids: frozenset[str]) -> None:
        self._revoked |= ids


def credentials_for(settings: ServiceSettings, service: str, edge: str = "local") -> Credentials:
    """The folder that the settings name; or else the data folder's, which the first start makes."""
    folder = settings.credentials
    if folder is None:
        with site.open_site(settings.data_dir, create=True) as own:
            own.set_up()
            if service == "edge":
                folder = own.issue(Role.EDGE, edge, hosts=())
            else:
                folder = own.issue(Role.OPERATOR, service)
    return Credentials(folder, settings.token.get_secret_value() if settings.token else None)
