"""Calls everything in PostgreSQL's catalog that takes only types which lakeview has. It must agree or refuse."""

import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from dialect.case import Case, Expect
from dialect.rig import PLAIN
from dialect.samples import BEYOND, SAMPLES, WORDS, literal
from dialect.servers import Client
from dialect.signatures import Form, Signature
from dialect.verdict import Failure, judge
from generated_sql import QUERIES, SEED

# For each signature, how many lists of arguments PostgreSQL is tried with, and how many of those that it answers,
# and of those that it fails on, go to lakeview.
TRIED = max(40, QUERIES // 12)
ANSWERED = max(12, QUERIES // 40)
FAILING = max(1, QUERIES // 500)

type Arguments = tuple[str, ...]


@dataclass
class Sweep:
    postgres: Client
    lakeview: Client
    failures: list[Failure] = field(default_factory=list)
    # The names for which PostgreSQL gave any answer, and those for which lakeview did.
    tried: set[str] = field(default_factory=set)
    answered: set[str] = field(default_factory=set)
    queries: int = 0

    def check(self, signature: Signature) -> None:
        valid = (arguments for arguments in tame(signature) if self.is_valid(signature.query([arguments])))
        # One call tells whether lakeview has it, unless a refusal may be of just that unit, pattern or zone.
        probes = list(itertools.islice(valid, 6 if words(signature) else 1))
        if not probes:
            # PostgreSQL has no such cast, or takes none of the samples. Then lakeview must fail too.
            self.attempt(signature.query([next(tame(signature))]))
            return
        self.tried.add(signature.name)
        probe = next((arguments for arguments in probes if self.attempt(signature.query([arguments]))), None)
        if probe is None:
            return
        self.answered.add(signature.name)

        chance = random.Random(f"{SEED}{signature}")
        good: list[Arguments] = []
        bad: list[Arguments] = []
        for arguments in varied(signature, probe, chance):
            (good if self.is_valid(signature.query([arguments])) else bad).append(arguments)
        self.check_together(signature, good[:ANSWERED])
        for arguments in [*bad[:FAILING], *beyond(signature, probe, chance)]:
            self.attempt(signature.query([arguments]))

    def check_together(self, signature: Signature, lists: list[Arguments]) -> None:
        """All in one query, as constants and then as columns. Only if that is not right is each tried alone."""
        for write in (signature.query, signature.query_over_columns):
            if not lists or self.agrees(write(lists)):
                continue
            known = len(self.failures)
            lists = [arguments for arguments in lists if self.attempt(write([arguments]))]
            if len(self.failures) > known:
                return
            # What is right row by row may yet be wrong in a batch.
            if lists:
                self.attempt(write(lists))

    def is_valid(self, sql: str) -> bool:
        return not self.postgres.run(sql).state

    def agrees(self, sql: str) -> bool:
        self.queries += 1
        return judge(Case(sql), self.postgres.run(sql), self.lakeview.run(sql)) is None

    def attempt(self, sql: str) -> bool:
        """Notes any failure, and tells whether lakeview answered."""
        self.queries += 1
        expected = self.postgres.run(sql)
        outcome = self.lakeview.run(sql)
        case = Case(sql, Expect.ERROR if expected.state else Expect.ANSWER_OR_REFUSAL)
        if difference := judge(case, expected, outcome):
            self.failures.append(Failure(case, [PLAIN], difference))
        return not outcome.state


def words(signature: Signature) -> list[str]:
    """Text that means something to it."""
    if signature.form is Form.CAST:
        return SAMPLES[signature.name] if signature.types == ("text",) else []
    return [word for pattern, some in WORDS.items() if re.fullmatch(pattern, signature.name) for word in some]


def pools(signature: Signature) -> list[list[str | None]]:
    """For each argument its values, the tame ones first."""
    return [[*(words(signature) if kind == "text" else []), *SAMPLES[kind], None] for kind in signature.types]


def tame(signature: Signature) -> Iterator[Arguments]:
    """Lists of arguments without NULL, the plainest first."""
    # Of many arguments there would be too many lists.
    most = 12 if len(signature.types) <= 3 else 4
    choices = [pool[:-1][:most] for pool in pools(signature)]
    places = sorted(itertools.product(*(range(len(pool)) for pool in choices)), key=sum)
    for place in places:
        yield tuple(literal(pool[n], kind) for pool, n, kind in zip(choices, place, signature.types, strict=True))


def varied(signature: Signature, probe: Arguments, chance: random.Random) -> list[Arguments]:
    """A NULL in each place, and then by turns the probe with one other value, and other values throughout."""
    choices = [
        [literal(value, kind) for value in pool] for pool, kind in zip(pools(signature), signature.types, strict=True)
    ]
    if not choices:
        return []
    nulls = [(*probe[:n], pool[-1], *probe[n + 1 :]) for n, pool in enumerate(choices)]
    near = [(*probe[:n], value, *probe[n + 1 :]) for n, pool in enumerate(choices) for value in pool]
    far = [tuple(chance.choice(pool) for pool in choices) for _ in near]
    mixed = itertools.chain.from_iterable(zip(chance.sample(near, len(near)), far, strict=True))
    return [arguments for arguments in dict.fromkeys([*nulls, *mixed]) if not signature.is_huge(arguments)][:TRIED]


def beyond(signature: Signature, probe: Arguments, chance: random.Random) -> list[Arguments]:
    """The probe with a value that lakeview may not have. Each gets a query of its own, as a refusal hides the rest."""
    lists = [
        (*probe[:n], literal(value, kind), *probe[n + 1 :])
        for n, kind in enumerate(signature.types)
        for value in BEYOND.get(kind, [])
    ]
    lists = [arguments for arguments in lists if not signature.is_huge(arguments)]
    return chance.sample(lists, min(FAILING, len(lists)))
