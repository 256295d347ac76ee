"""Use cases, by concept. The API, the dashboard, the admin and the Celery tasks all come through here."""
