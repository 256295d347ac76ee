"""Form fields that the dashboard and the admin share, since neither may import the other."""

from typing import Any

from django import forms

from scheduler_app.spec.units import Nanos, brief_duration, parse_duration


class DurationField(forms.Field):
    def to_python(self, value: Any) -> Nanos | None:
        text = (value or "").strip()
        try:
            return parse_duration(text) if text else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def prepare_value(self, value: Any) -> Any:
        return brief_duration(value) if isinstance(value, int) else value
