"""From a plain function to a command: shared options are spelled out, and errors become messages."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable
from copy import copy
from enum import EnumType
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

import typer

from laketender.cli.output import EXIT_STATUS, USAGE_STATUS, complain, print_json
from laketender.errors import BlockedError, LaketenderError, UsageError

DEBUG_VARIABLE = "LAKETENDER_DEBUG"
INTERRUPTED_STATUS = 130


def as_command(function: Callable[..., Any]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for that class's fields, as options."""
    own = inspect.signature(function, eval_str=True).parameters
    shared = {name: one.annotation for name, one in own.items() if _is_group(one.annotation)}
    fields = {name: inspect.signature(kind).parameters for name, kind in shared.items()}

    @wraps(function)
    def command(**given: Any) -> None:
        table, as_json = given.get("table"), bool(given.get("as_json"))
        try:
            groups = {name: shared[name](**{field: given.pop(field) for field in fields[name]}) for name in shared}
            function(**given, **groups)
        except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get(DEBUG_VARIABLE):
                raise
            raise typer.Exit(_report(error, table, as_json)) from error

    spread = [one for name, one in own.items() if name not in shared]
    spread += [one for group in fields.values() for one in group.values()]
    spread.sort(key=lambda one: one.name != "table")
    parameters = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=_tidy(one.annotation)) for one in spread]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    # The help screen keeps a docstring's line breaks, which suit the source and not the terminal.
    command.__doc__ = "\n\n".join(" ".join(part.split()) for part in (function.__doc__ or "").split("\n\n"))
    return command


def _tidy(annotation: Any) -> Any:
    """Typer would label a flag `<bool>`, and fold a list of choices in the middle of a word."""
    if get_origin(annotation) is not Annotated:
        return annotation
    kind, info = get_args(annotation)[0], copy(get_args(annotation)[1])
    if kind is bool:
        info.metavar = " "
    for choices in (one for one in get_args(kind) or [kind] if isinstance(one, EnumType)):
        info.metavar, info.help = "NAME", f"{info.help} One of {', '.join(choices)}."
    return Annotated[kind, info]


def _is_group(kind: Any) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind)


def _report(error: BaseException, table: str | None, as_json: bool) -> int:
    outcome, message = "blocked" if isinstance(error, BlockedError) else "failed", str(error)
    status = USAGE_STATUS if isinstance(error, UsageError) else EXIT_STATUS[outcome]
    if isinstance(error, KeyboardInterrupt):
        status, message = INTERRUPTED_STATUS, "Interrupted. Nothing is lost: run the command again to finish."
    elif not isinstance(error, LaketenderError):
        message = f"Unexpected {type(error).__name__}: {error}. Set {DEBUG_VARIABLE}=1 to see where it arose."
    table = table and re.sub(r"://[^/]*:.*@", "://", table)
    if as_json:
        blocker = error.blocker if isinstance(error, BlockedError) else None
        print_json({"table": table, "outcome": outcome, "message": message, "blocker": blocker})
    else:
        complain(f"{table}: {message}" if table and not isinstance(error, UsageError) else message)
    return status
