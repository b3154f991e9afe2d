import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.errors import ConflictError, InputError, NotFoundError, UnauthenticatedError
from pulseid.runtime import certificates
from pulseid.runtime.credentials import Credentials, credentials_for
from pulseid.runtime.settings import ServiceSettings
from pulseid.runtime.site import open_site
from pulseid.runtime.tokens import Role, sign_token, verify_token

KEY = certificates.new_key()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def token_in(folder):
    return (folder / "token").read_text().strip()


@pytest.fixture
def site(tmp_path):
    with open_site(tmp_path, create=True) as site:
        site.set_up()
        yield site


def checker(tmp_path, shared=None):
    return Credentials(tmp_path / "credentials" / "registry", shared)


def test_setting_up_again_changes_nothing_and_a_new_host_only_the_certificates(site, tmp_path):
    before = contents(tmp_path)
    site.set_up()
    assert contents(tmp_path) == before

    site.set_up(["hub.test"])
    site.set_up(["10.0.0.1"])
    changed = {path for path, data in contents(tmp_path).items() if data != before[path]}
    assert {path.name for path in changed} == {"certificate.pem"}
    assert all(
        certificates.hosts_of(path.read_bytes()) > {"hub.test", "10.0.0.1"} for path in changed
    )


def test_services_that_start_together_make_one_site(tmp_path):
    settings, names = ServiceSettings(data_dir=tmp_path), ("registry", "trainer", "gateway", "edge")
    with ThreadPoolExecutor(4) as pool:
        everyone = list(pool.map(lambda name: credentials_for(settings, name), names))
    assert [everyone[0].identify(each.token).name for each in everyone] == [*names[:3], "local"]
    assert everyone[3].identity.role == Role.EDGE


def test_secrets_are_private_and_an_edge_gets_no_key_of_the_sites(site, tmp_path):
    folder = site.issue(Role.EDGE, "north", hosts=())
    secrets = [path for path in contents(tmp_path) if path.name in {"token", "key.pem"}]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    assert (tmp_path / "authority" / "key.pem").read_bytes() not in contents(folder).values()


@pytest.mark.parametrize("name", ["..", "../x", "/etc", ".hidden", "a b", "Mâst.1", "%2E."])
def test_a_name_is_never_a_path(site, tmp_path, name):
    folder = site.issue(Role.RECEIVER, name)
    assert folder.resolve().parent == tmp_path.resolve() / "credentials"
    assert checker(tmp_path).identify(token_in(folder)).name == name
    assert name in [each.identity.name for each in site.issued()]


def test_a_revoked_name_can_be_issued_again_with_new_secrets(site, tmp_path):
    old = contents(folder := site.issue(Role.EDGE, "north", hosts=()))
    token = token_in(folder)
    site.revoke("north")
    site.issue(Role.EDGE, "north", hosts=())

    with pytest.raises(UnauthenticatedError, match="revoked"):
        checker(tmp_path).identify(token)
    assert checker(tmp_path).identify(token_in(folder)).name == "north"
    assert (folder / "key.pem").read_bytes() != old[folder / "key.pem"]


def test_the_first_operators_token_can_be_replaced(site, tmp_path):
    old = token_in(tmp_path)
    site.revoke("operator")
    site.set_up()
    assert checker(tmp_path).identify(token_in(tmp_path)).role == Role.OPERATOR
    with pytest.raises(UnauthenticatedError):
        checker(tmp_path).identify(old)


def test_mistakes_are_named(site, tmp_path):
    with pytest.raises(ConflictError, match="operator role"):
        site.issue(Role.EDGE, "registry")
    with pytest.raises(NotFoundError):
        site.revoke("nobody")
    with pytest.raises(InputError, match="without a port"):
        site.issue(Role.EDGE, "north", hosts=["north:7403"])
    with pytest.raises(InputError, match="holds no site"), open_site(tmp_path / "elsewhere"):
        pass
    with pytest.raises(InputError, match="Cannot read the credentials"):
        Credentials(tmp_path / "elsewhere")


def test_the_shared_token_counts_only_where_it_is_set(site, tmp_path):
    assert checker(tmp_path, "sesame").identify("sesame").role == Role.OPERATOR
    for shared, token in [(None, "sesame"), ("sesame", "sesam"), ("", ""), ("sesame", "")]:
        with pytest.raises(UnauthenticatedError):
            checker(tmp_path, shared).identify(token)


def test_a_token_holds_only_for_its_own_role_and_site():
    token = sign_token(KEY, Role.EDGE, "north")
    assert verify_token(KEY.public_key(), token).role == Role.EDGE
    with pytest.raises(UnauthenticatedError):
        verify_token(KEY.public_key(), token.replace(".edge.", ".operator."))
    with pytest.raises(UnauthenticatedError):
        verify_token(certificates.new_key().public_key(), token)


@given(st.lists(st.text(max_size=12), max_size=6))
def test_any_other_text_is_a_wrong_token(parts):
    with pytest.raises(UnauthenticatedError):
        verify_token(KEY.public_key(), ".".join(parts))
