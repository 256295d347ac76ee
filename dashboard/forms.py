"""Forms for what the whole cluster shares. Each carries the index that its editor saw, so none overwrites another."""

from typing import Any

from django import forms
from django.http import QueryDict

from scheduler_app.control import rebalancing, scheduler_config, worker_pool
from scheduler_app.control.rights import Actor
from scheduler_app.fields import DurationField
from scheduler_app.models import RebalanceSettings, WorkerPool
from scheduler_app.spec.config import CORE, MAX_WORKERS
from scheduler_app.spec.job import JobType
from scheduler_app.spec.scheduler_config import PreemptionConfig, SchedulerConfig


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


def _switch(label: str, help_text: str) -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


class SettingsForm(SharedForm):
    """Its fields are named as those of `SchedulerConfig` and `PreemptionConfig`."""

    system_scheduler_enabled = _switch(
        "System preemption", "A system job evicts others on each node that has no room for it."
    )
    sys_batch_scheduler_enabled = _switch(
        "System batch preemption", "A sysbatch job evicts others on each node that has no room for it."
    )
    service_scheduler_enabled = _switch("Service preemption", "A service evicts others when no node has room for it.")
    batch_scheduler_enabled = _switch("Batch preemption", "A batch job evicts others when no node has room for it.")
    scheduler_algorithm = forms.ChoiceField(
        label="Algorithm",
        help_text="With binpack the busiest nodes fill first, and with spread the emptiest.",
        choices=[("binpack", "binpack"), ("spread", "spread")],
    )
    memory_oversubscription_enabled = _switch(
        "Memory oversubscription", "A task may use up to its memory_max, while only its memory is booked."
    )
    reject_job_registration = _switch(
        "Reject job registration", "Only administrators can submit, change or start a job. Stopping one still works."
    )
    pause_eval_broker = _switch(
        "Pause all scheduling", "Tasks keep running and jobs are accepted, but nothing is placed, replaced or stopped."
    )

    def __init__(self, stored: scheduler_config.Stored, data: QueryDict | None = None) -> None:
        values = dict(stored.config) | dict(stored.config.preemption_config)
        super().__init__(data, initial=values | {"check_index": stored.modify_index})

    def sections(self) -> list[tuple[str, str, list[forms.BoundField]]]:
        who = "Which jobs may evict allocations whose priority is at least 10 below their own"
        fields = self.visible_fields()
        return [("Preemption", who, fields[:4]), ("Placement", "", fields[4:6]), ("In an emergency", "", fields[6:])]

    def save(self, actor: Actor) -> None:
        data: dict[str, Any] = dict(self.cleaned_data)
        seen = data.pop("check_index")
        preemption = PreemptionConfig(**{name: data.pop(name) for name in PreemptionConfig.model_fields})
        # While nothing is stored there is nothing to overwrite, and no index would match.
        check_index = seen if self.initial["check_index"] else None
        scheduler_config.replace(actor, SchedulerConfig(preemption_config=preemption, **data), check_index=check_index)


class RebalanceForm(SharedForm):
    enabled = _switch("Rebalance", "Moves allocations to where their spread or affinity would clearly be better met.")
    interval = DurationField(label="Interval", help_text="The time between rounds, such as 90s or 1h30m.")

    def __init__(self, stored: RebalanceSettings, data: QueryDict | None = None) -> None:
        initial = {"enabled": stored.enabled, "interval": stored.interval, "check_index": stored.modify_index}
        super().__init__(data, initial=initial, auto_id="rebalance_%s")

    def save(self, actor: Actor) -> None:
        rebalancing.configure(actor, **self.cleaned_data)
