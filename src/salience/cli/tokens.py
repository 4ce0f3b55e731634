"""The `token` commands."""

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import print_json, print_notice, print_table
from salience.cli.store_access import get_store_config, open_store
from salience.models.token import Access, Token
from salience.utils.datetimes import LOCAL_TIME_ZONE, to_time_zone


@click.group("token")
@store_options
def token_group() -> None:
    """Create, list and revoke the server's tokens."""


@token_group.command("create")
@click.option("--read", is_flag=True, help="Allow reading only. This is the default.")
@click.option("--write", is_flag=True, help="Allow reading, writing and erasing.")
@click.option("--metrics", is_flag=True, help="Allow reading /metrics, and no memories.")
@click.option("--service", is_flag=True, help="Let each request name its namespace.")
@click.option(
    "--prefix", metavar="TEXT", help="With --service, only namespaces that start with it."
)
@click.option("--name", help="A label, such as the name of the token's owner.")
@click.option("--ttl", metavar="DURATION", help="The time to live, such as 90d.")
@json_option
@store_options
def create_token(
    read: bool,
    write: bool,
    metrics: bool,
    service: bool,
    prefix: str | None,
    name: str | None,
    ttl: str | None,
    as_json: bool,
) -> None:
    """Print a new token for --namespace and, if given, --agent."""
    if read + write + metrics > 1:
        raise click.UsageError("Pass only one of --read, --write and --metrics.")
    if prefix is not None and not (service and prefix):
        raise click.UsageError("--prefix requires --service, and must not be empty.")
    if service and get_store_config().namespace:
        raise click.UsageError(
            "A service token has no single namespace. Omit --namespace and SALIENCE_NAMESPACE, "
            "and limit it with --prefix."
        )
    access: Access = "write" if write else "metrics" if metrics else "read"
    store = open_store(create=True)
    namespace_prefix = (prefix or "") if service else None
    token, secret = store.tokens.create(
        access, name=name, ttl=ttl, namespace_prefix=namespace_prefix
    )
    if as_json:
        print_json({"token": secret, **token.to_json()})
    else:
        click.echo(secret)
        print_notice(f"Created {_describe_token(token)}, in {store.location}.")
        print_notice("Save it now: it cannot be shown again.")


@token_group.command("list")
@json_option
@store_options
def list_tokens(as_json: bool) -> None:
    """List all tokens, or those of --namespace or --agent."""
    config = get_store_config()
    tokens = [
        token
        for token in open_store().tokens.list_all()
        if config.namespace in (None, token.namespace) and config.agent in (None, token.agent)
    ]
    if as_json:
        print_json([token.to_json() for token in tokens])
    elif not tokens:
        print_notice("No tokens.")
    else:
        header = "ID", "ACCESS", "NAMESPACE", "AGENT", "CREATED", "EXPIRES", "NAME"
        print_table(header, list(map(_format_row, tokens)))


@token_group.command("revoke")
@click.argument("id")
@json_option
@store_options
def revoke_token(id: str, as_json: bool) -> None:
    """Revoke a token immediately on every replica. ID may be the token's secret."""
    token = open_store().tokens.revoke(id)
    if as_json:
        print_json(token.to_json())
    else:
        print_notice(f"Revoked {_describe_token(token)}.")


def _format_row(token: Token) -> list[object]:
    created = to_time_zone(token.created_at, LOCAL_TIME_ZONE).date()
    expires = token.expires_at and to_time_zone(token.expires_at, LOCAL_TIME_ZONE).date()
    namespace = f"{token.namespace_prefix}*" if token.is_service else token.namespace
    cells = token.id, token.access, namespace, token.agent, created, expires, token.name
    return [cell or "-" for cell in cells]


def _describe_token(token: Token) -> str:
    namespace_clause = "" if token.namespace is None else f" for the namespace {token.namespace}"
    if token.is_service:
        namespace_clause = f" for the namespaces {token.namespace_prefix}*"
    agent_clause = "" if token.agent is None else f", as the agent {token.agent}"
    return f"the {token.access} token {token.id}{namespace_clause}{agent_clause}"
