"""Forms for what the whole cluster shares. Each carries the index that its editor saw, so none overwrites another."""

from django import forms
from django.http import QueryDict

from scheduler_app.control import rebalancing, scheduler_config, worker_pool
from scheduler_app.control.rights import Actor
from scheduler_app.fields import DurationField, SchedulerConfigFields, switch
from scheduler_app.models import RebalanceSettings, WorkerPool
from scheduler_app.spec.config import CORE, MAX_WORKERS
from scheduler_app.spec.job import JobType


class SharedForm(forms.Form):
    check_index = forms.IntegerField(widget=forms.HiddenInput, min_value=0)

    def conflict(self) -> str:
        """How what was sent differs from the `initial` values, which are what is stored now."""
        self.full_clean()
        sent = self.cleaned_data
        differences = [
            f"{field.label}: {_words(field, field.initial)}, where you had {_words(field, sent[field.name])}."
            for field in self.visible_fields()
            if field.name in self.changed_data
        ]
        now = "Now stored:\n" + "\n".join(differences) if differences else "It is already as you wanted it."
        return f"Nothing was saved, because someone else made a change while you were editing. {now}"


def _words(field: forms.BoundField, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return ", ".join(value) or "none" if isinstance(value, list) else str(field.field.prepare_value(value))


class PoolForm(SharedForm):
    size = forms.IntegerField(label="Number of workers", min_value=0, max_value=MAX_WORKERS)
    types = forms.MultipleChoiceField(
        label="Job types",
        choices=[(job_type.value, job_type.value) for job_type in JobType],
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one."},
    )

    def __init__(self, pool: WorkerPool, data: QueryDict | None = None) -> None:
        types = [name for name in pool.types if name != CORE]
        super().__init__(data, initial={"size": pool.size, "types": types, "check_index": pool.modify_index})
        # It does nothing, so it is not offered. But dropping it would be a change of types, and replace every worker.
        self._unoffered = [name for name in pool.types if name == CORE]

    def save(self, actor: Actor) -> None:
        data = self.cleaned_data
        worker_pool.configure(actor, data["size"], data["types"] + self._unoffered, check_index=data["check_index"])


class SettingsForm(SchedulerConfigFields, SharedForm):
    def __init__(self, stored: scheduler_config.Stored, data: QueryDict | None = None) -> None:
        super().__init__(data, initial=self.values_of(stored.config) | {"check_index": stored.modify_index})

    def sections(self) -> list[tuple[str, str, list[forms.BoundField]]]:
        who = "Which jobs may evict allocations whose priority is at least 10 below their own"
        fields = self.visible_fields()
        return [("Preemption", who, fields[:4]), ("Placement", "", fields[4:6]), ("In an emergency", "", fields[6:])]

    def save(self, actor: Actor) -> None:
        # While nothing is stored there is nothing to overwrite, and no index would match.
        check_index = self.cleaned_data["check_index"] if self.initial["check_index"] else None
        scheduler_config.replace(actor, self.config(), check_index=check_index)


class RebalanceForm(SharedForm):
    enabled = switch("Rebalance", "Moves allocations to where their spread or affinity would clearly be better met.")
    interval = DurationField(label="Interval", help_text="The time between rounds, such as 90s or 1h30m.")

    def __init__(self, stored: RebalanceSettings, data: QueryDict | None = None) -> None:
        initial = {"enabled": stored.enabled, "interval": stored.interval, "check_index": stored.modify_index}
        super().__init__(data, initial=initial, auto_id="rebalance_%s")

    def save(self, actor: Actor) -> None:
        rebalancing.configure(actor, **self.cleaned_data)
