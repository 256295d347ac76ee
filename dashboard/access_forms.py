"""The shared forms for users, groups, policies and tokens, as the dashboard shows them."""

import re
from typing import Any, ClassVar

from django import forms
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from scheduler_app import forms as shared
from scheduler_app.control.users import Share
from scheduler_app.models import Policy, Token
from scheduler_app.models.access import TokenType

_AT_LINE = re.compile(r"policy:(\d+): (.*)", re.DOTALL)


class PageForm(shared.ControlForm):
    def __init__(self, request: HttpRequest, **options: Any) -> None:
        super().__init__(request.POST if request.method == "POST" else None, **options)
        self.request = request


class UserForm(PageForm, shared.UserForm):
    namespace = forms.RegexField(
        r"\A[a-zA-Z0-9-]+\Z",
        max_length=100,
        required=False,
        widget=forms.TextInput({"list": "namespaces"}),
        help_text="Pick one, or type a new name to create it. With no group ticked, they see nothing outside it.",
        error_messages={"invalid": "Use only letters, digits and dashes."},
    )
    role = forms.ChoiceField(
        label="There they may",
        choices=[("viewer", "Read jobs and logs"), ("operator", "Also run and stop jobs, and use variables")],
        initial="viewer",
        widget=forms.RadioSelect,
    )

    class Meta:
        model = User
        fields = ("username", "email", "groups", "is_superuser")
        help_texts: ClassVar = {"username": "Letters, digits and @ . + - _"}

    def __init__(self, request: HttpRequest, **options: Any) -> None:
        super().__init__(request, **options)
        if not self.instance.is_superuser:  # The admin group does the same, so this is only for taking it away.
            del self.fields["is_superuser"]
        if not self.instance.pk:
            self.fields["new_password"].help_text = "Leave it empty to get a link that signs them in once."

    def clean(self) -> dict[str, Any]:
        super().clean()
        data = self.cleaned_data
        if data.get("namespace") and "role" in data:
            data["share"] = Share(data["namespace"], data["role"])
        return data


class GroupForm(PageForm, shared.GroupForm):
    class Meta:
        model = Group
        fields = ("name",)


class PolicyForm(PageForm, shared.PolicyForm):
    class Meta:
        model = Policy
        fields = ("name", "description", "rules", "groups", *shared.WORKLOAD_FIELDS)
        widgets = dict.fromkeys(("name", "description", *shared.WORKLOAD_FIELDS), forms.TextInput)

    def __init__(self, request: HttpRequest, **options: Any) -> None:
        super().__init__(request, **options)
        self.fields["name"].disabled = bool(self.instance.pk)

    def workload(self) -> list[forms.BoundField]:
        return [self[name] for name in shared.WORKLOAD_FIELDS]


def by_line(problem: str) -> tuple[str, str]:
    """The line of the rules that a problem names, if any, and the rest of it."""
    match = _AT_LINE.fullmatch(problem)
    return (match[1], match[2]) if match else ("", problem)


class TokenForm(PageForm, shared.IssueForm):
    type = forms.ChoiceField(
        choices=[
            (TokenType.CLIENT.value, "Client: may do what its policies allow"),
            (TokenType.MANAGEMENT.value, "Management: may do everything"),
            (TokenType.JOIN.value, "Join: lets nodes join, and nothing else"),
        ],
        widget=forms.RadioSelect,
    )
    policies = forms.MultipleChoiceField(
        choices=lambda: Policy.objects.order_by("name").values_list("name", "name"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="For a client token.",
    )

    field_order = ("name", "type", "policies", "node_pool", "lifetime")

    class Meta:
        model = Token
        fields = ("name", "type", "node_pool")
        widgets = dict.fromkeys(("name", "node_pool"), forms.TextInput)
        help_texts: ClassVar = {"name": "What it is for. The audit log calls it by this name."}
