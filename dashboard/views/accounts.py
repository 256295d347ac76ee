"""Signing in, and one's own password."""

from typing import Any

from django.contrib.auth import login
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from scheduler_app.control import users
from scheduler_app.control.errors import DeniedError


class SignIn(LoginView):
    template_name = "dashboard/login.html"


class ChangePassword(SuccessMessageMixin, PasswordChangeView):  # type: ignore[type-arg]
    template_name = "dashboard/password.html"
    success_url = reverse_lazy("dashboard:jobs")
    success_message = "Your password is saved, and your other sessions are signed out."

    def get_form_class(self) -> Any:
        """The first admin comes in by a link, and has no old password to give."""
        user = self.request.user
        return PasswordChangeForm if user.is_authenticated and user.has_usable_password() else SetPasswordForm


@never_cache
@require_safe
def login_link(request: HttpRequest, secret: str) -> HttpResponse:
    if request.method == "HEAD":  # A link checker must not spend it.
        return HttpResponse()
    try:
        user = users.redeem_login_link(secret)
    except DeniedError:
        return render(request, "dashboard/used_link.html", status=403)
    login(request, user)
    return redirect("dashboard:jobs")
