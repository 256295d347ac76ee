"""What people see of a full disk: a page that says so, and one line a minute in the log."""

import logging
import time

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin

from scheduler_app.control.database import DiskFullError

_REMINDER_S = 60.0


class Explanation(MiddlewareMixin):
    """For the dashboard, its sign-in and the admin alike. The API explains its own errors."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, DiskFullError):
            return None
        if "HX-Request" in request.headers:
            return HttpResponse(str(error), status=error.status, content_type="text/plain; charset=utf-8")
        return render(request, "dashboard/error.html", {"reason": str(error)}, status=error.status)


class _Reminder(logging.Filter):
    """Every loop that writes fails every second, and the log may be on that same disk."""

    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        named = (*(record.exc_info or ()), *(record.args or ()))
        if (error := next((each for each in named if isinstance(each, DiskFullError)), None)) is None:
            return True
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + _REMINDER_S
        record.msg, record.args, record.exc_info = str(error), (), None
        return True


reminder = _Reminder()
