"""Issue the credentials of the containers in docker-compose.yml. Repeating it changes nothing."""

import secrets
import sys
from pathlib import Path
from typing import Annotated

import typer

from pulseid.core.errors import PulseidError
from pulseid.core.storage import write_atomically
from pulseid.runtime.site import open_site
from pulseid.runtime.tokens import Role

Names = Annotated[list[str] | None, typer.Option()]
_SECRET = 0o600


def set_up(
    data_dir: Annotated[Path, typer.Option(envvar="PULSEID_DATA_DIR")],
    host: Names = None,
    edge: Names = None,
    operator: Names = None,
) -> None:
    """Each --host is a name or address by which other machines reach this one."""
    hosts = host or []
    with open_site(data_dir, create=True) as site:
        site.set_up(hosts)
        for name in edge or ():
            site.issue(Role.EDGE, name, hosts=[name, *hosts])
        for name in operator or ():
            site.issue(Role.OPERATOR, name)
        # Redis needs only the certificate, so its token has the least of the roles.
        password = _redis_password(site.issue(Role.RECEIVER, "redis", hosts=["redis"]))
        url = f"rediss://:{password}@redis:6379?ssl_ca_certs=/credentials/authority.pem"
        for client in ("trainer", "gateway"):
            write_atomically(site.issue(Role.OPERATOR, client) / "redis-url", url.encode(), _SECRET)
    print("The site's credentials are ready.")


def _redis_password(folder: Path) -> str:
    config = folder / "password.conf"
    if not config.exists():
        write_atomically(config, f"requirepass {secrets.token_hex(32)}\n".encode(), _SECRET)
    return config.read_text().split()[1]


if __name__ == "__main__":
    try:
        typer.run(set_up)
    except PulseidError as error:
        sys.exit(f"error: {error}")
