"""The form that stores through `control`, and fields for the values that are kept as JSON."""

import json
from typing import TYPE_CHECKING, Any

import pydantic
from django import forms
from django.contrib.admin.widgets import AdminTextareaWidget, AdminTextInputWidget
from django.db.models import Model
from django.http import HttpRequest

from scheduler_app.control.credentials import user_actor
from scheduler_app.control.errors import RefusedError
from scheduler_app.control.rights import Actor
from scheduler_app.spec.errors import SpecError

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Any]
else:
    _ModelForm = forms.ModelForm

_META = pydantic.TypeAdapter(dict[str, str])


class ControlForm(_ModelForm):
    """Only `control` knows whether a change is valid, and it says so by making it. So `is_valid` also stores."""

    request: HttpRequest

    def store(self, actor: Actor, data: dict[str, Any]) -> Model:
        """`self.instance` has the form's values by now, and is not saved."""
        raise NotImplementedError

    def is_valid(self) -> bool:
        if not super().is_valid():
            return False
        try:
            self.instance = self.store(user_actor(self.request.user), self.cleaned_data)
        except SpecError as error:
            for problem in error.problems:
                self._show(problem)
        except RefusedError as error:
            self.add_error(None, str(error))
        return not self.errors

    def _show(self, problem: str) -> None:
        """Beside its field, if it starts with the name of one, or of a key in one."""
        named, _, rest = problem.partition(": ")
        field, _, key = named.partition(".")
        if field.lower() in self.fields:
            self.add_error(field.lower(), f"{key}: {rest}" if key else rest)
        else:
            self.add_error(None, problem)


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
