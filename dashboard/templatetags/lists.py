"""What every list has: its filters, its card, its pager, and words for when nothing matches."""

from django import template
from django.template.base import Node, NodeList, Parser, Token

register = template.Library()


class Listing(Node):
    child_nodelists = ("rows", "nothing")

    def __init__(self, rows: NodeList, nothing: NodeList) -> None:
        self.rows, self.nothing = rows, nothing

    def render(self, context: template.Context) -> str:
        assert context.template is not None
        content = (self.rows if context["page"] else self.nothing).render(context)
        with context.push(content=content):
            return context.template.engine.get_template("dashboard/parts/listing.html").render(context)


@register.tag
def listing(parser: Parser, _token: Token) -> Listing:
    """`{% listing %}` the rows of `page` `{% empty %}` what to do if there are none `{% endlisting %}`"""
    rows = parser.parse(("empty",))
    parser.delete_first_token()
    nothing = parser.parse(("endlisting",))
    parser.delete_first_token()
    return Listing(rows, nothing)
