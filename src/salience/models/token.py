"""The bearer tokens of the HTTP server."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from salience.utils.datetimes import to_iso

Access = Literal["read", "write", "metrics"]

TOKEN_NAMESPACE = "salience:tokens"
"""The reserved namespace for the records of tokens and idempotency keys. It has no memories."""


@dataclass(frozen=True, slots=True)
class Token:
    """The namespace, agent and access level that a secret grants."""

    id: str
    """A prefix of the secret's hash. It is safe to log."""
    name: str | None
    namespace: str | None
    """None for a service token, and for a metrics token, which has no access to memories."""
    agent: str | None
    access: Access
    created_at: datetime
    expires_at: datetime | None
    namespace_prefix: str | None = None
    """For a service token: the start of each namespace that it may name. It may be empty."""

    @property
    def is_service(self) -> bool:
        """Whether each request names its namespace."""
        return self.namespace_prefix is not None

    def grants_namespace(self, namespace: str) -> bool:
        """Return whether this token may use `namespace`."""
        if self.namespace_prefix is None:
            return namespace == self.namespace
        return namespace != TOKEN_NAMESPACE and namespace.startswith(self.namespace_prefix)

    def grants_access(self, access: Access) -> bool:
        """Return whether this token grants `access`. Write access includes read access."""
        return self.access == access or (self.access == "write" and access == "read")

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that is stored and that the API serves."""
        return {
            "id": self.id,
            "name": self.name,
            "namespace": self.namespace,
            "namespacePrefix": self.namespace_prefix,
            "agent": self.agent,
            "access": self.access,
            "createdAt": to_iso(self.created_at),
            "expiresAt": to_iso(self.expires_at),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Return the token for `data`, a result of `to_json`."""
        return cls(
            id=data["id"],
            name=data["name"],
            namespace=data["namespace"],
            agent=data["agent"],
            access=data["access"],
            created_at=datetime.fromisoformat(data["createdAt"]),
            expires_at=data["expiresAt"] and datetime.fromisoformat(data["expiresAt"]),
            namespace_prefix=data.get("namespacePrefix"),
        )


def hash_secret(secret: str) -> str:
    """Return the SHA-256 of `secret`. Its 256 random bits need no salt or key stretching."""
    return hashlib.sha256(secret.encode()).hexdigest()
