"""From a secret or a signed-in user to an `Actor`."""

import hashlib
import time
from functools import lru_cache

from django.contrib.auth.models import AbstractBaseUser, AnonymousUser, User
from django.db.models import QuerySet

from scheduler_app.control.errors import DeniedError
from scheduler_app.control.prepared import prepared
from scheduler_app.control.rights import Actor
from scheduler_app.models import Policy, Token
from scheduler_app.models.access import TokenType
from scheduler_app.spec.policy import Permissions, parse_policy

ADMIN_GROUP = "admin"


def digest(secret: str) -> str:
    """Secrets are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@prepared
def _token(secret_hash: str) -> QuerySet[Token]:
    return Token.objects.filter(secret_hash=secret_hash)


def token_actor(secret: str) -> Actor:
    token = _token(digest(secret)).first() if secret else None
    if token is None or (token.expires_at is not None and token.expires_at <= time.time_ns()):
        raise DeniedError
    if token.type == TokenType.MANAGEMENT:
        return Actor(f"token {token}", Permissions.MANAGEMENT, token)
    return Actor(f"token {token}", _granted_by(Policy.objects.filter(name__in=token.policies)), token)


def user_actor(user: AbstractBaseUser | AnonymousUser) -> Actor:
    if not isinstance(user, User) or not user.is_active:
        raise DeniedError
    if user.is_superuser or user.groups.filter(name=ADMIN_GROUP).exists():
        return Actor(f"user {user.username}", Permissions.MANAGEMENT)
    return Actor(f"user {user.username}", _granted_by(Policy.objects.filter(groups__user=user)))


def _granted_by(policies: QuerySet[Policy]) -> Permissions:
    return compile_policies(frozenset(policies.values_list("rules", flat=True)))


@lru_cache(maxsize=256)
def compile_policies(texts: frozenset[str]) -> Permissions:
    return Permissions.of(parse_policy(text) for text in texts)
