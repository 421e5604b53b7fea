"""What a snapshot stores about the model's own code: short digests, and which parts no run took. It holds no source."""

from enum import StrEnum

from msgspec import Struct

from graphdiff.graph.probe import Sketch

CALL = "()"  # the value of a need for a method
DEFAULT_IN = "default in "  # with a definition's name, the value of a need for each version's own default
ATTRIBUTE = "self."  # starts the name of a need for a flag that no argument decides
MARKER = "-"  # stands for the digests of the end of a block


class Gap(StrEnum):
    """Why the runs say nothing about a piece of code."""

    NOT_CALLED = "not called"
    NEVER_RAN = "never ran"
    ONE_WAY = "one way"  # a test, or a part of one, had the same outcome every time
    BOUND = "bound"  # a test went both ways, which does not tell where its bound lies
    CHECK = "check"  # an assertion, or a test that only raises an error
    NOT_CHOSEN = "not chosen"  # an entry of a table that is looked up by a word which no run gave
    UNSEEN = "unseen"  # it ran compiled, or on numbers taken out of a tensor, where no limit is watched
    UNUSED = "unused"  # it ran, and only code with another gap reads what it assigned


class Need(Struct, frozen=True, array_like=True, omit_defaults=True):
    """An argument or a field of a configuration that decides a test, or a method that has to be called."""

    name: str
    value: str = ""  # the literal that takes the other way, if that is known


Needs = tuple[tuple[Need, ...], ...]  # any one of the groups will do, with all that is in it


class Unrun(Struct, frozen=True, array_like=True, omit_defaults=True):
    piece: int  # its place in the definition
    gap: Gap
    needs: Needs = ()


class Option(Struct, frozen=True, array_like=True):
    """A parameter or a field that has a default."""

    name: str
    default: str  # a number, a switch or None as it is written, and else "#" and a digest
    was_used: bool  # some run read it while it had that default


class Reading(Struct, frozen=True, array_like=True):
    """A flag or a number that had one value in all runs, with the pieces that read it."""

    other: Need  # another value for it
    is_idle: bool  # it was a count or a factor of 1, or a rate of 0, which hides what is done with it
    pieces: tuple[int, ...]


class DefinitionKind(StrEnum):
    FUNCTION = "function"
    METHOD = "method"  # of a class of the model's modules
    OVERRIDE = "override"  # likewise, and a library's base class has a method of that name
    FIELDS = "fields"  # the defaults of a configuration's class
    CONSTANT = "constant"


class Definition(Struct, frozen=True, omit_defaults=True):
    file: str
    name: str  # as in Block.forward
    kind: DefinitionKind
    digests: str = ""  # a word for each piece: a digest with the names of locals, a colon, and one without
    unrun: tuple[Unrun, ...] = ()
    options: tuple[Option, ...] = ()
    settings: tuple[str, ...] = ()  # the other parameters, and the fields of configurations that it reads
    readings: tuple[Reading, ...] = ()
    words: tuple[str, ...] = ()  # the texts that its tests compare a setting with

    @property
    def was_entered(self) -> bool:
        return not any(each.gap is Gap.NOT_CALLED for each in self.unrun)


class Attribute(Struct, frozen=True, omit_defaults=True):
    """What the modules of one class hold under a name that only code with a gap reads."""

    name: str  # as in Net.levels
    reader: str  # the first definition that reads it
    piece: int
    digest: str  # of plain values and of the shapes of tables; empty if nothing ever sets the attribute
    tables: tuple[Sketch, ...] = ()


class Variant(Struct, frozen=True, omit_defaults=True):
    """The recipe with something set otherwise, or with another call."""

    needs: tuple[Need, ...] = ()
    name: str = ""  # of one that the recipe itself lists

    @property
    def calls_a_method(self) -> bool:
        """True if graphdiff would call a method that the recipe does not name. That needs a scratch copy."""
        return any(need.value == CALL for need in self.needs)


class ModelCode(Struct, frozen=True, omit_defaults=True):
    definitions: tuple[Definition, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    named_variants: tuple[Variant, ...] = ()
