"""The options of `sutler login` as fields of a form. Importing this module loads the official SDK."""

from sutler.connectors.mcp.oauth.flow import Choices, parameters_from
from sutler.connectors.mcp.oauth.loopback import with_port
from sutler.console.request import PageRequest
from sutler.core.entry import LoginHabits
from sutler.core.errors import Code, SutlerError


def read_choices(request: PageRequest, habits: LoginHabits) -> Choices:
    """A private key has no field, since a page must not make Sutler read a file."""
    field = request.field
    if (field("client_secret") or field("client_credentials")) and not field("client_id"):
        raise SutlerError(Code.BAD_ARGUMENTS, "The application's client ID is missing.", "Fill it in.")
    return Choices(
        client_id=field("client_id"),
        client_secret=field("client_secret"),
        client_metadata_url=field("client_metadata_url"),
        as_client=bool(field("client_credentials")),
        scope=field("scope") or None,
        redirect_uri=field("redirect_uri") and with_port(field("redirect_uri"), 0),
        parameters=parameters_from(filter(None, map(str.strip, field("param").splitlines()))),
        trust_issuer=bool(field("trust_issuer")),
        habits=habits,
    )
