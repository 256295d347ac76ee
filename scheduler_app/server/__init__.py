"""The composition root: settings, URLs, the ASGI and Celery applications, and supervision."""
