"""`pulseid site`: credentials, backups and the health probe."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pulseid.core.errors import UnavailableError
from pulseid.runtime.addresses import parse_address
from pulseid.runtime.backup import back_up
from pulseid.runtime.backup import restore as restore_backup
from pulseid.runtime.certificates import is_host_name
from pulseid.runtime.folders import DEFAULT_DATA_DIR
from pulseid.runtime.site import AUTHORITY, TOKEN, open_site
from pulseid.runtime.tokens import Role

app = typer.Typer(
    help="Issue credentials; back up and restore the data folder.", no_args_is_help=True
)

DataDir = Annotated[Path, Option(envvar="PULSEID_DATA_DIR", help="The hub's data folder.")]
Hosts = Annotated[
    list[str] | None,
    Option("--host", help="A name or address that clients will use. Loopback is always included."),
]


@app.command()
def init(
    host: Hosts = None,
    edge: Annotated[
        list[str] | None, Option(help="Also issue this edge's, with its name as its host.")
    ] = None,
    receiver: Annotated[list[str] | None, Option(help="Also issue this receiver's.")] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Make the site's authority and the hub's credentials. Repeating it changes nothing."""
    with open_site(data_dir, create=True) as site:
        site.set_up(host or ())
        for name in edge or ():
            site.issue(Role.EDGE, name, hosts=[name] if is_host_name(name) else ())
        for name in receiver or ():
            site.issue(Role.RECEIVER, name)
    typer.echo(f"The operator's token is in {data_dir / TOKEN}.", err=True)


@app.command()
def add_edge(name: str, host: Hosts = None, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Issue an edge's credentials, and print their folder. Copy it to the edge's machine."""
    with open_site(data_dir) as site:
        typer.echo(site.issue(Role.EDGE, name, hosts=host or ()))


@app.command()
def add_receiver(name: str, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Issue credentials that can only identify, and print their folder."""
    with open_site(data_dir) as site:
        typer.echo(site.issue(Role.RECEIVER, name))


@app.command()
def add_operator(name: str, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Issue credentials that can do everything, and print their folder."""
    with open_site(data_dir) as site:
        typer.echo(site.issue(Role.OPERATOR, name))


@app.command("list")
def list_(data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """List the credentials that have been issued."""
    with open_site(data_dir) as site:
        for each in site.issued():
            state = "revoked" if each.revoked else "valid"
            typer.echo(f"{each.identity.role:<9} {state:<8} {each.identity.name}")


@app.command()
def revoke(name: str, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Refuse a credential from now on, and cut its open streams. The name can be issued again."""
    with open_site(data_dir) as site:
        site.revoke(name)


@app.command()
def backup(archive: Path, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Copy the data folder to a .tar.gz, while it is in use. The copy holds the site's keys."""
    back_up(data_dir, archive)


@app.command()
def restore(archive: Path, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Unpack a backup into a data folder that is new or empty."""
    restore_backup(archive, data_dir)


@app.command()
def probe(
    address: Annotated[str, Argument(envvar="PULSEID_LISTEN", help="What the service listens on.")],
    credentials: Annotated[
        Path | None, Option(envvar="PULSEID_CREDENTIALS", help="Any folder issued by the site.")
    ] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Exit with 0 if the registry, trainer or edge at ADDRESS is ready, and with 1 if not."""
    from pulseid.wire.health import is_serving

    address = address.split(",")[0]
    if (where := parse_address(address)).host in {"0.0.0.0", "::"}:
        address = f"tls://localhost:{where.port}"
    if not is_serving(address, (credentials or data_dir) / AUTHORITY):
        raise UnavailableError(f"Nothing is ready at {address}.")
