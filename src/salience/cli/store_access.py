"""Opening and unlocking the store that the command line and the environment select."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from salience.cli.options import get_explicit_store_options, is_personal_selected
from salience.cli.output import print_notice
from salience.errors import StoreError
from salience.factory import StoreConfig
from salience.utils import passphrases

if TYPE_CHECKING:
    from salience.store import Store

IN_MEMORY = ":memory:"


def get_store_config() -> StoreConfig:
    """Return the configuration in the environment, overridden by the command line."""
    return StoreConfig.from_environment()._replace(**get_explicit_store_options())


def open_store(*, create: bool = False, must_exist: bool = False, **overrides: Any) -> Store:
    """Open the store, and close it when the command ends.

    A missing store is created if `create`, raises StoreError if `must_exist`, and is otherwise
    replaced by an empty in-memory store. `overrides` are arguments of `salience.open`.
    """
    ctx = click.get_current_context()
    config = get_store_config()
    if is_personal_selected():
        if get_explicit_store_options().keys() & {"store", "namespace"}:
            raise click.UsageError("--personal cannot be combined with --store or --namespace.")
        from salience.factory import open_personal

        return ctx.with_resource(call_with_passphrase(open_personal))
    if not create and config.is_missing():
        location = config.locate()
        if must_exist:
            raise StoreError(f"There is no store at {location}. Pass an existing one in --store.")
        ctx.with_resource(_print_notice_on_success(f"There is no store at {location} yet."))
        config = config._replace(store=IN_MEMORY)
    store = call_with_passphrase(lambda passphrase: config.open(passphrase=passphrase, **overrides))
    return ctx.with_resource(store)


def call_with_passphrase[Result](action: Callable[[str | None], Result]) -> Result:
    """Call `action` with the configured passphrase, or None.

    If that raises PassphraseRequired in an interactive session, prompt for one and retry.
    """
    try:
        return action(get_store_config().read_passphrase())
    except passphrases.PassphraseRequired:
        if not is_interactive():
            raise
        return action(prompt_passphrase("Passphrase"))


def prompt_passphrase(label: str, *, confirm: bool = False) -> str:
    """Prompt with `label` and read a passphrase without echo. `confirm` reads it twice."""
    passphrase = click.prompt(label, hide_input=True, confirmation_prompt=confirm, err=True)
    return passphrases.validate_passphrase(passphrase)


def is_interactive() -> bool:
    """Return whether stdin is a terminal. Under an agent it is a pipe, which must not be read."""
    return sys.stdin is not None and sys.stdin.isatty()


@contextmanager
def _print_notice_on_success(message: str) -> Iterator[None]:
    """Print `message` on exit unless the block raises, so that an error is the only output."""
    yield
    print_notice(message)
