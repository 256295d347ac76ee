"""What the rows of jobs and allocations need in templates."""

from django import template

from dashboard import waits

register = template.Library()
register.filter("awaits", waits.of_allocation)
