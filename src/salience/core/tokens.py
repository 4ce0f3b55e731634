"""Token management. Hashes are saved in the store, so a change applies to every replica at once."""

import re
import secrets
from collections.abc import Callable, Collection
from datetime import UTC
from typing import Any, get_args

from salience.core.scope import Scope
from salience.errors import InvalidInput, NotFound
from salience.models.token import TOKEN_NAMESPACE, Access, Token, hash_secret
from salience.storage.backend import Backend
from salience.storage.table import Table
from salience.utils.datetimes import DurationLike, compute_expiry
from salience.utils.validation import format_value, validate_choice, validate_name

_RECORD_KIND = "token"
_SECRET_PREFIX = "salience_"
_SECRET_PATTERN = re.compile(_SECRET_PREFIX + "[0-9a-f]{64}")
_ID_LENGTH = 12


class TokenRegistry:
    """The server tokens of all namespaces of a store. Get one from `Store.tokens`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def create(
        self,
        access: Access,
        *,
        name: str | None = None,
        ttl: DurationLike | None = None,
        namespace_prefix: str | None = None,
    ) -> tuple[Token, str]:
        """Create a token that grants `access` to the store's namespace, as the store's agent.

        `name` labels it, and it expires after `ttl`. With `namespace_prefix` it is a service token,
        for every namespace that starts with that text. Return the token and its secret, which is
        not saved.
        """
        scope = self._scope
        validate_choice(access, "access", get_args(Access))
        if namespace_prefix not in (None, ""):
            validate_name(namespace_prefix, "namespace_prefix")
        if namespace_prefix is not None and access == "metrics":
            raise InvalidInput("A metrics token has no namespace, so it cannot be a service token.")
        if scope.namespace == TOKEN_NAMESPACE:
            raise InvalidInput(
                f"The namespace {TOKEN_NAMESPACE!r} is reserved for tokens. Use another namespace."
            )
        secret = _SECRET_PREFIX + secrets.token_hex(32)
        secret_hash = hash_secret(secret)
        now = scope.now().astimezone(UTC)
        is_scoped = access != "metrics"
        token = Token(
            id=secret_hash[:_ID_LENGTH],
            name=None if name is None else validate_name(name, "name"),
            namespace=scope.namespace if is_scoped and namespace_prefix is None else None,
            agent=scope.agent if is_scoped else None,
            access=access,
            created_at=now,
            expires_at=None if ttl is None else compute_expiry(now, ttl),
            namespace_prefix=namespace_prefix,
        )
        with scope.backend.write(TOKEN_NAMESPACE) as table:
            table.put_records(_RECORD_KIND, {secret_hash: token.to_json()})
        return token, secret

    def find(self, secret: str) -> Token | None:
        """Return the token for `secret`, or None if it is unknown, revoked or expired."""
        if not _SECRET_PATTERN.fullmatch(secret):
            return None
        with self._scope.backend.read(TOKEN_NAMESPACE) as table:
            records = _read_records(table, [hash_secret(secret)])
        for token in map(Token.from_json, records.values()):
            if token.expires_at is None or self._scope.now() < token.expires_at:
                return token
        return None

    def list_all(self) -> list[Token]:
        """Return the tokens of all namespaces, oldest first."""
        with self._scope.backend.read(TOKEN_NAMESPACE) as table:
            records = _read_records(table)
        tokens = map(Token.from_json, records.values())
        return sorted(tokens, key=lambda token: (token.created_at, token.id))

    def revoke(self, reference: str, *, among: Collection[str] | None = None) -> Token:
        """Delete and return the token whose id, id prefix or secret is `reference`.

        `among` limits the match to the tokens with those ids.
        """
        reference = validate_name(reference, "The token id").strip()
        # A mistyped secret reveals most of the real one, so error messages never include it.
        is_secret = reference.startswith(_SECRET_PREFIX)
        hash_prefix = hash_secret(reference) if is_secret else reference.lower()
        description = "that secret" if is_secret else f"the id {format_value(reference)}"
        with self._scope.backend.write(TOKEN_NAMESPACE) as table:
            matches = {
                secret_hash: record
                for secret_hash, record in _read_records(table).items()
                if secret_hash.startswith(hash_prefix) and (among is None or record["id"] in among)
            }
            if not matches:
                raise NotFound(f"No token has {description}. See `salience token list`.")
            if len(matches) > 1:
                raise InvalidInput(f"Several tokens match {description}. Pass a longer prefix.")
            _delete_records(table, matches)
        [record] = matches.values()
        return Token.from_json(record)

    def run_once(self, token: Token, key: str, request: bytes, write: Callable[[], Any]) -> Any:
        """Call `write` for `request`, unless `token` has already sent the idempotency `key`.

        Return the result of the first call.
        """
        from salience.core.idempotency import run_once

        return run_once(self._scope, f"{token.id}:{validate_name(key, 'key')}", request, write)


def revoke_namespace_tokens(backend: Backend, namespace: str) -> None:
    """Revoke the tokens for `namespace` in `backend`, and request a wipe of their records."""
    with backend.read(TOKEN_NAMESPACE) as table:
        secret_hashes = [
            secret_hash
            for secret_hash, record in table.get_records(_RECORD_KIND).items()
            if Token.from_json(record).namespace == namespace
        ]
    if secret_hashes:
        with backend.write(TOKEN_NAMESPACE) as table:
            _delete_records(table, secret_hashes)
            backend.mark_wipe_pending(table)


def _read_records(table: Table, secret_hashes: Collection[str] | None = None) -> dict[str, Any]:
    """Return the token records by hash, except revoked ones that a restored backup contained."""
    records = table.get_records(_RECORD_KIND, secret_hashes)
    revoked = table.find_erased_ids(records) if records else ()
    return {name: record for name, record in records.items() if name not in revoked}


def _delete_records(table: Table, secret_hashes: Collection[str]) -> None:
    table.delete_records(_RECORD_KIND, secret_hashes)
    table.add_erased_ids(secret_hashes)
