from django.urls import path, re_path

from dashboard.urls.jobs import JOB
from dashboard.views import allocations, telemetry

urlpatterns = [
    path("ui/allocations/<allocation_id>", allocations.detail, name="allocation"),
    path("ui/allocations/<allocation_id>/stop", allocations.stop, name="stop_allocation"),
    path("ui/allocations/<allocation_id>/restart", allocations.restart, name="restart"),
    path("ui/allocations/<allocation_id>/signal", allocations.signal, name="signal"),
    re_path(JOB + r"/logs\Z", telemetry.logs),
    re_path(JOB + r"/usage\Z", telemetry.usage),
]
