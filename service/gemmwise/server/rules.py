"""Who may call each route. A route that has no rule cannot be reached."""

from typing import NamedTuple

from starlette.routing import compile_path

from gemmwise.requests.registry import REQUESTS


class Rule(NamedTuple):
    method: str
    route: str
    """The path's template, which unlike a path holds nothing of the caller's."""
    scope: str | None
    """None where anyone may."""

    @property
    def is_capped(self) -> bool:
        """Probes and scrapes must get through to a server that is full."""
        return self.route.startswith("/v1/")

    @property
    def is_spooled(self) -> bool:
        """Whether its body goes to disk, and so takes none of the memory for bodies."""
        return self.route == "/v1/imports"


_PAGES = ("/", "/static/{path:path}", "/docs", "/openapi.json", "/healthz", "/readyz")
RULES = {
    (rule.method, rule.route): rule
    for rule in (
        *(Rule("GET", path, None) for path in _PAGES),
        Rule("GET", "/metrics", "read"),
        *(Rule(each.method, each.path, each.scope) for kind in REQUESTS for each in kind.routes),
    )
}
_PATTERNS = [(compile_path(rule.route)[0], rule) for rule in RULES.values()]


def rule_for(method: str, path: str) -> Rule | None:
    method = "GET" if method == "HEAD" else method
    if rule := RULES.get((method, path)):
        return rule
    return next((rule for rule in rules_at(path) if rule.method == method), None)


def rules_at(path: str) -> list[Rule]:
    return [rule for pattern, rule in _PATTERNS if pattern.fullmatch(path)]
