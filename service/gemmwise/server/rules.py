"""Who may call each route. A route that is not listed here cannot be reached."""

from typing import NamedTuple

from starlette.routing import compile_path

_ROUTES_BY_SCOPE = {
    None: (
        "GET /",
        "GET /static/{path:path}",
        "GET /docs",
        "GET /openapi.json",
        "GET /healthz",
        "GET /readyz",
    ),
    "read": (
        "GET /v1/configs",
        "POST /v1/configs",
        "POST /v1/rank",
        "POST /v1/estimate",
        "POST /v1/workloads",
        "POST /v1/ranges",
        "POST /v1/sweeps",
        "POST /v1/paddings",
        "POST /v1/shapes",
        "GET /v1/accuracy",
        "GET /v1/accuracy/{gpu}",
        "GET /v1/discovery-set",
        "GET /v1/timings",
        "GET /v1/calibrations",
        "GET /v1/gpus",
        "GET /v1/gpus/{name}",
        "GET /v1/backends",
        "GET /v1/backends/{name}",
        "GET /v1/jobs",
        "GET /v1/jobs/{id}",
        "GET /v1/fleet",
        "GET /metrics",
    ),
    "write": (
        "POST /v1/timings",
        "POST /v1/imports",
        "POST /v1/calibrations",
        "PUT /v1/gpus/{name}",
        "DELETE /v1/gpus/{name}",
        "PUT /v1/backends/{name}",
        "DELETE /v1/backends/{name}",
        "POST /v1/jobs",
        "POST /v1/jobs/{id}/cancel",
    ),
    "worker": (
        "POST /v1/leases",
        "POST /v1/leases/{lease}/heartbeat",
        "POST /v1/leases/{lease}/result",
        "POST /v1/leases/{lease}/release",
    ),
    "admin": (
        "POST /v1/rollbacks",
        "POST /v1/retractions",
    ),
}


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


RULES = {
    (method, route): Rule(method, route, scope)
    for scope, listed in _ROUTES_BY_SCOPE.items()
    for method, route in map(str.split, listed)
}
_PATTERNS = [(compile_path(rule.route)[0], rule) for rule in RULES.values()]


def rule_for(method: str, path: str) -> Rule | None:
    method = "GET" if method == "HEAD" else method
    if rule := RULES.get((method, path)):
        return rule
    return next((rule for rule in rules_at(path) if rule.method == method), None)


def rules_at(path: str) -> list[Rule]:
    return [rule for pattern, rule in _PATTERNS if pattern.fullmatch(path)]
