"""Django's sessions, with their writes in our queue."""

from django.contrib.sessions.backends import db

from scheduler_app.control.writing import write


class SessionStore(db.SessionStore):
    def save(self, must_create: bool = False) -> None:
        with write():
            super().save(must_create)

    def delete(self, session_key: str | None = None) -> None:
        with write():
            super().delete(session_key)
