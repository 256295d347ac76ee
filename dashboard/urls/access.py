from django.contrib.auth.views import LogoutView
from django.urls import path

from dashboard.views import (
    accounts,
)

urlpatterns = [
    path("ui/login", accounts.SignIn.as_view(), name="login"),
    path("ui/login/<secret>", accounts.login_link),
    path("ui/logout", LogoutView.as_view(next_page="dashboard:login"), name="logout"),
    path("ui/password", accounts.password, name="password"),
]
