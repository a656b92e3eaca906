"""Refuse unknown and repeated request parameters, so that a misspelt one is never ignored."""

from fastapi import HTTPException, Request


async def refuse_unknown_parameters(request: Request) -> None:
    """Answer 400 to a query parameter that the route does not declare, or that is given twice."""
    declared = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    check_names("query parameter", [name for name, _ in request.query_params.multi_items()], declared)


def check_names(kind: str, given: list[str], allowed: list[str]) -> None:
    """Raise a 400 error for a name that is not allowed, or is repeated. `kind` is what the message calls it."""
    if unknown := [f"`{name}`" for name in dict.fromkeys(given) if name not in allowed]:
        takes = "only " + ", ".join(f"`{name}`" for name in allowed) if allowed else "none"
        raise HTTPException(400, f"Unknown {kind} {', '.join(unknown)}. This path takes {takes}.")
    for name in allowed:
        if given.count(name) > 1:
            raise HTTPException(400, f"The {kind} `{name}` is given more than once. Send one in each request.")
