from django.urls import path

from dashboard.views import allocations

urlpatterns = [
    path("ui/allocations/<allocation_id>", allocations.detail, name="allocation"),
    path("ui/allocations/<allocation_id>/stop", allocations.stop, name="stop_allocation"),
    path("ui/allocations/<allocation_id>/restart", allocations.restart, name="restart"),
    path("ui/allocations/<allocation_id>/signal", allocations.signal, name="signal"),
]
