"""Fields for the values that are kept as JSON."""

import json
from typing import Any

import pydantic
from django import forms
from django.contrib.admin.widgets import AdminTextareaWidget, AdminTextInputWidget

_META = pydantic.TypeAdapter(dict[str, str])


class NamesField(forms.CharField):
    """A list, typed with commas."""

    widget = AdminTextInputWidget

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [name.strip() for name in super().clean(value).split(",") if name.strip()]


class MetaField(forms.CharField):
    widget = AdminTextareaWidget(attrs={"rows": 5, "class": "vLargeTextField code"})

    def prepare_value(self, value: Any) -> Any:
        return json.dumps(value, indent=2, ensure_ascii=False) if isinstance(value, dict) else value

    def clean(self, value: Any) -> dict[str, str]:
        try:
            meta = _META.validate_json(super().clean(value) or "{}")
        except pydantic.ValidationError:
            raise forms.ValidationError('Must be a JSON object of strings, such as {"team": "search"}.') from None
        self.run_validators("".join([*meta, *meta.values()]))  # JSON can spell a NUL, which PostgreSQL cannot store.
        return meta
