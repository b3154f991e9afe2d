"""Bearer tokens signed by a site's authority. Checking one needs no secret and no network."""

import base64
import secrets
from dataclasses import dataclass
from enum import StrEnum

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from pulseid.core.errors import UnauthenticatedError

_FORMAT = "pulseid1"
_ALGORITHM = ec.ECDSA(SHA256())
WRONG_TOKEN = "The token is not one of this site's. Check it, or issue one with `pulseid site`."


class Role(StrEnum):
    OPERATOR = "operator"
    EDGE = "edge"
    RECEIVER = "receiver"


@dataclass(frozen=True)
class Identity:
    """Who holds a token. `id` is what revocation names."""

    role: Role
    name: str
    id: str


def sign_token(key: ec.EllipticCurvePrivateKey, role: Role, name: str) -> str:
    claim = ".".join([_FORMAT, role, _encoded(name.encode()), secrets.token_hex(8)])
    return f"{claim}.{_encoded(key.sign(claim.encode(), _ALGORITHM))}"


def verify_token(key: ec.EllipticCurvePublicKey, token: str) -> Identity:
    try:
        claim, signature = token.rsplit(".", 1)
        key.verify(_decoded(signature), claim.encode(), _ALGORITHM)
        form, role, name, id_ = claim.split(".")
        if form == _FORMAT:
            return Identity(Role(role), _decoded(name).decode(), id_)
    except (ValueError, InvalidSignature):
        pass
    raise UnauthenticatedError(WRONG_TOKEN)


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _decoded(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
