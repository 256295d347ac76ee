from django.contrib import admin
from django.urls import include, path

from scheduler_app.api.root import api

urlpatterns = [
    path("v1/", api.urls),
    path("admin/", admin.site.urls),
    path("", include("dashboard.urls")),
]
