"""What the server's processes log, and in what form."""

import os

_FILTER = "django.utils.log.CallbackFilter"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": os.environ.get("CORRAL_LOG_LEVEL", "WARNING").upper()},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        # A refused request is its sender's business, and so is a health check that came too early.
        "django.request": {"filters": ["crashes"]},
        # A stream that is cut off is left unfinished on purpose.
        "uvicorn.error": {"filters": ["unfinished"]},
    },
    "filters": {
        "crashes": {"()": _FILTER, "callback": lambda record: bool(record.exc_info)},
        "unfinished": {"()": _FILTER, "callback": lambda record: "without completing response" not in str(record.msg)},
    },
}
