"""An example input that is given by its shape alone."""

import re
from typing import NamedTuple

from graphdiff.errors import GraphdiffError

DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool", "float", "long", "int")


class Example(NamedTuple):
    keyword: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        text = "x".join(map(str, self.shape)) + ("" if self.dtype == "float32" else f":{self.dtype}")
        return f"{self.keyword}={text}" if self.keyword else text


def parse_example(text: str) -> Example:
    if not (found := re.fullmatch(rf"(?:(\w+)=)?([1-9]\d*(?:[x×,][1-9]\d*)*)(?::({'|'.join(DTYPES)}))?", text)):
        raise GraphdiffError(f"--input cannot be {text!r}; write it as 2x3x224x224, 2x16:int64 or mask=2x16:bool")
    return Example(found[1] or "", tuple(map(int, re.split(r"\D", found[2]))), found[3] or "float32")
