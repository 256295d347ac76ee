from django.db import models

from scheduler_app.models.base import Indexed, KeyField


class Variable(Indexed):
    namespace = KeyField()
    path = KeyField()
    sealed = models.TextField(editable=False, help_text="Its items, as encrypted JSON.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["namespace", "path"], name="variable_key")]

    def __str__(self) -> str:
        return f"{self.path}@{self.namespace}"
