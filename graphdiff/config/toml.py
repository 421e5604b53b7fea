"""Parse TOML, and report a syntax error with its file, line and column."""

import re
from typing import Any

from graphdiff.errors import GraphdiffError


def parse_toml(data: bytes, source: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise GraphdiffError("is not UTF-8, as TOML must be", source, data.count(b"\n", 0, error.start) + 1) from None
    except RecursionError:
        raise GraphdiffError("is nested too deeply", source) from None
    except ValueError as error:
        found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error), re.S)
        cause, line, column = (found[1], int(found[2]), int(found[3])) if found else (str(error), None, None)
        raise GraphdiffError(f"is not valid TOML: {cause}", source, line, column) from None
