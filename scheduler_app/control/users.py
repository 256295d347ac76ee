"""The first dashboard user, and links that sign a user in once."""

import secrets

from django.contrib.auth.models import Group, User
from django.db.models import Q

from scheduler_app.bus import Table
from scheduler_app.control.credentials import ADMIN_GROUP, digest
from scheduler_app.control.errors import DeniedError
from scheduler_app.control.rights import Actor, Right
from scheduler_app.control.writing import write
from scheduler_app.models import LoginLink
from scheduler_app.spec.units import HOUR

LINK_LIFETIME = HOUR


def ensure_admin(actor: Actor) -> User:
    """The oldest active administrator. If there is none, one is made, with no password until it sets one."""
    actor.require(Right.MANAGE)
    with write() as change:
        admins = User.objects.filter(Q(is_superuser=True) | Q(groups__name=ADMIN_GROUP), is_active=True)
        if admin := admins.order_by("pk").first():
            return admin
        # Never promote someone else's account that happens to have the name.
        taken = User.objects.filter(username="admin").exists()
        admin = User.objects.create_user(f"admin-{secrets.token_hex(2)}" if taken else "admin")
        admin.groups.add(Group.objects.get_or_create(name=ADMIN_GROUP)[0])
        change.touch(Table.ACCESS)
        change.audit(actor, "create user", admin.username, ADMIN_GROUP)
        return admin


def create_login_link(actor: Actor, user: User) -> str:
    """The secret part of the link."""
    actor.require(Right.MANAGE)
    secret = secrets.token_urlsafe(32)
    with write() as change:
        LoginLink.objects.create(secret_hash=digest(secret), user=user, expires_at=change.now + LINK_LIFETIME)
        change.touch(Table.ACCESS)
        change.audit(actor, "create login link", user.username)
    return secret


def redeem_login_link(secret: str) -> User:
    with write() as change:
        usable = LoginLink.objects.filter(secret_hash=digest(secret), expires_at__gt=change.now, user__is_active=True)
        link = usable.select_related("user").first()
        if link is None:
            raise DeniedError("This link has been used or has expired. `corral login-link` prints a new one.")
        link.delete()
        return link.user
