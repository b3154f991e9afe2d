"""A site's authority, and the credentials that it has issued.

DATA/token              the first operator's token
DATA/authority.pem      what clients trust
DATA/authority/         the signing key and the list of revoked ids; no service reads it
DATA/credentials/NAME/  one holder's token, TLS key and certificate, and what it trusts
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from urllib.parse import quote

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pulseid.core.errors import ConflictError, InputError, LimitError, NotFoundError
from pulseid.core.names import checked_name
from pulseid.core.storage import write_atomically
from pulseid.runtime import certificates
from pulseid.runtime.folders import private_folder, sole_owner
from pulseid.runtime.tokens import Identity, Role, sign_token, verify_token

TOKEN, AUTHORITY, KEY, CERTIFICATE, REVOKED = (
    "token",
    "authority.pem",
    "key.pem",
    "certificate.pem",
    "revoked",
)
HUB_SERVICES = ("registry", "trainer", "gateway")
FIRST_OPERATOR = "operator"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECRET = 0o600


@dataclass(frozen=True)
class Issued:
    identity: Identity
    folder: Path
    revoked: bool


def read_revoked(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split() if path.exists() else ())


def write_revoked(path: Path, ids: Iterable[str]) -> None:
    write_atomically(path, "".join(f"{id_}\n" for id_ in sorted(ids)).encode())


class Site:
    """Every method may be repeated, and finishes what an interrupted call began."""

    def __init__(self, data_dir: Path, key: ec.EllipticCurvePrivateKey) -> None:
        self._data_dir = data_dir
        self._key = key
        self._revoked = data_dir / "authority" / REVOKED

    def set_up(self, hosts: Iterable[str] = ()) -> None:
        """Issue the hub's credentials, valid for `hosts` too, and the first operator's token."""
        hosts = list(hosts)
        for service in HUB_SERVICES:
            self.issue(Role.OPERATOR, service, hosts=[service, *hosts])
        token = (self.issue(Role.OPERATOR, FIRST_OPERATOR) / TOKEN).read_bytes()
        _write_if_changed(self._data_dir / TOKEN, token, _SECRET)

    def issue(self, role: Role, name: str, *, hosts: Iterable[str] | None = None) -> Path:
        """The folder of `name`'s credentials. With `hosts`, it can serve TLS under those names."""
        name = checked_name(name, f"{role}'s name")
        folder = self._folder(name)
        issued = self._read(folder)
        if issued and not issued.revoked and issued.identity.role != role:
            raise ConflictError(
                f"{name!r} already names a credential of the {issued.identity.role} role. "
                "Choose another name."
            )
        authority = (self._data_dir / AUTHORITY).read_bytes()
        _write_if_changed(private_folder(folder) / AUTHORITY, authority)
        if hosts is not None:
            self._certify(folder, {*_LOOPBACK, *hosts}, authority, bool(issued and issued.revoked))
        self._tell_revoked(folder)
        if issued is None or issued.revoked:
            token = sign_token(self._key, role, name)
            write_atomically(folder / TOKEN, f"{token}\n".encode(), _SECRET)
        return folder

    def revoke(self, name: str) -> None:
        issued = self._read(self._folder(name))
        if issued is None:
            raise NotFoundError(f"No credential is named {name!r}. See `pulseid site list`.")
        write_revoked(self._revoked, read_revoked(self._revoked) | {issued.identity.id})
        for each in self.issued():
            self._tell_revoked(each.folder)

    def issued(self) -> list[Issued]:
        found = map(self._read, sorted((self._data_dir / "credentials").glob("*")))
        return [issued for issued in found if issued]

    def _folder(self, name: str) -> Path:
        # Names are text, never paths: "/" is escaped, and so is the dot of "..".
        escaped = quote(name, safe="")
        if len(escaped) > 200:
            raise LimitError(f"The name {name!r} is too long for a folder. Use a shorter one.")
        return self._data_dir / "credentials" / (escaped.replace(".", "%2E", name[:1] == "."))

    def _read(self, folder: Path) -> Issued | None:
        if not (folder / TOKEN).exists():
            return None
        identity = verify_token(self._key.public_key(), (folder / TOKEN).read_text().strip())
        return Issued(identity, folder, identity.id in read_revoked(self._revoked))

    def _tell_revoked(self, folder: Path) -> None:
        if read_revoked(folder / REVOKED) != (ids := read_revoked(self._revoked)):
            write_revoked(folder / REVOKED, ids)

    def _certify(self, folder: Path, hosts: set[str], authority: bytes, afresh: bool) -> None:
        if afresh:
            (folder / CERTIFICATE).unlink(missing_ok=True)
            (folder / KEY).unlink(missing_ok=True)
        known: set[str] = set()
        if (folder / CERTIFICATE).exists():
            known = certificates.hosts_of((folder / CERTIFICATE).read_bytes())
        if not hosts <= known:
            key = _key_at(folder / KEY)
            pem = certificates.server_certificate(key, sorted(hosts | known), authority, self._key)
            write_atomically(folder / CERTIFICATE, pem)


@contextmanager
def open_site(data_dir: Path, *, create: bool = False) -> Iterator[Site]:
    """Wait for any other process that is changing the site."""
    if not create and not (data_dir / AUTHORITY).exists():
        raise InputError(
            f"{data_dir} holds no site. Give the hub's --data-dir, or run `pulseid site init`."
        )
    folder = private_folder(private_folder(data_dir) / "authority")
    with sole_owner(folder, patience_s=60):
        if (data_dir / AUTHORITY).exists() and not (folder / KEY).exists():
            raise InputError(f"The site's key, {folder / KEY}, is missing. Restore a backup.")
        key = _key_at(folder / KEY)
        if not (data_dir / AUTHORITY).exists():
            write_atomically(data_dir / AUTHORITY, certificates.authority_certificate(key))
        yield Site(data_dir, key)


def operator_token(data_dir: Path) -> str:
    """The token that a command on the hub's machine should present."""
    if token := os.environ.get("PULSEID_TOKEN"):
        return token
    try:
        return (data_dir / TOKEN).read_text().strip()
    except OSError:
        raise InputError(
            f"There is no token in {data_dir}. Set PULSEID_TOKEN, or give the system's --data-dir."
        ) from None


def _key_at(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        write_atomically(path, certificates.key_pem(certificates.new_key()), _SECRET)
    return cast(ec.EllipticCurvePrivateKey, load_pem_private_key(path.read_bytes(), None))


def _write_if_changed(path: Path, data: bytes, mode: int = 0o666) -> None:
    if not path.exists() or path.read_bytes() != data:
        write_atomically(path, data, mode)
