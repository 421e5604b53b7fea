"""A program with much of Python's syntax, which `reach/test_pythons.py` runs under each way of counting."""

import asyncio
import contextlib
import functools

LIMIT = 0x10


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Odd:
    def __init__(self, kind="sum", flag=False, *, scale=-1.5):
        self.kind, self.flag, self._scale = kind, flag, scale

    @property
    def scale(self):
        return self._scale

    @scale.setter
    def scale(self, value):
        self._scale = value

    @logged
    def matched(self, value):
        match value:
            case [first, *rest] if first:
                return first, rest
            case {"key": found}:
                return found
            case Odd(kind="max") | None:
                return LIMIT
            case _:
                return f"{value!r:>{LIMIT}} {'a' if self.flag else 'b'}"

    async def awaited(self, count):
        async with contextlib.AsyncExitStack():
            await asyncio.sleep(0)
            if count > 1:
                return [each async for each in self.streamed(count)]
        return None

    async def streamed(self, count):
        for number in range(count):
            yield number

    def guarded(self, value):
        try:
            result = 1 / value
        except ZeroDivisionError:
            result = 0
        except (TypeError, ValueError) as error:
            raise RuntimeError("no number") from error
        else:
            result += 1
        finally:
            if self.flag:
                value = None
            self.last = value
        return result

    def comprehended(self, values):
        squares = [each * each if each % 2 else -each for each in values if each]
        unused = [each + 1 if self.flag else each for each in ()]
        table = {each: (lambda x, y=each: x + y) for each in values}
        return sum(each for each in squares), unused, table[1](2) or self.scale

    def looped(self, count):
        while count:
            count -= 1
            if count == 3:
                continue
            if (rest := count % 7) > 9 and self.flag:
                break
        else:
            rest = -1
        if self.kind is None:
            return 0
        if not self.flag or count:
            rest += 1
        for _ in range(3_000):
            rest = rest + 1 if self.kind == "sum" else rest - 1
        return rest

    def generated(self):
        yield 1
        yield from (2, 3)
        yield 4

    def nested(self):
        class Inner:
            def method(self, größe=1):
                return größe if größe else "é"

        def helper():
            nonlocal made
            made = None

        made = Inner()
        return made.method()


def run():
    odd = Odd()
    odd.matched([1, 2]), odd.matched(3), odd.guarded(0), odd.guarded(2), odd.looped(5), odd.nested()
    odd.comprehended([0, 1, 2]), next(odd.generated())
    list(odd.awaited(2).__await__())  # with no event loop, since the browser tests may have one running
    return odd.scale
