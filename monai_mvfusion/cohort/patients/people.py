"""What names, birth dates and issuers show about IDs: two people under one, or one person under two."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import combinations, islice
from typing import TypeVar

from monai_mvfusion.imaging import Header, Person

Key = TypeVar("Key")

PLACEHOLDER = re.compile(
    r"[\W_]*(anon(ym[a-z]*)?|unknown|none|null|removed|redacted|de.?identified|no.?id|patient|id|0+|x+)?"
    r"([\W_]*(patient|id))*[\W_]*",
    re.IGNORECASE,
)
_MOST_COMPARED = 100  # Every two spellings in a group are compared, and a real patient has a few.
_FEW_IDS, _MOST_IDS = 3, 20
_COMMONEST_NAME = 0.01  # The share of a large archive's patients that can have one real name.


def is_anonymisers(ids: int, all_ids: int) -> bool:
    """Whether a value that `ids` of an archive's IDs share is a filler, and no sign that they are one person's."""
    return ids > _MOST_IDS or ids > max(_FEW_IDS, all_ids / 2)


def mixed_groups(headers: Iterable[Header], key: Callable[[Header], Key]) -> dict[Key, str]:
    """The groups that hold two people, each with its evidence. That names files and tags, and never a person."""
    groups: defaultdict[Key, dict[Person, Header]] = defaultdict(dict)
    for header in headers:
        groups[key(header)].setdefault(header.person, header)
    mixed = {}
    for name, people in groups.items():
        for one, other in combinations(islice(people, _MOST_COMPARED), 2):
            if tag := _telling_tag(one, other):
                mixed[name] = f"{people[one].path} and {people[other].path} differ in {tag}"
                break
    return mixed


def split_people(headers: Iterable[Header]) -> list[list[str]]:
    """The sets of IDs that have one name and one birth date."""
    ids: defaultdict[frozenset[str], defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    everyone = set()
    for header in headers:
        everyone.add(header.patient)
        if (name := _words(header.person.name)) and (born := _born(header.person)) and header.patient:
            ids[name][born].add(header.patient)
    people = []
    for by_birth in ids.values():
        bearers = sum(map(len, by_birth.values()))
        if bearers <= _COMMONEST_NAME * len(everyone) or not is_anonymisers(bearers, len(everyone)):
            people += [sorted(same) for same in by_birth.values() if 1 < len(same) <= _MOST_IDS]
    return sorted(people)


def _telling_tag(one: Person, other: Person) -> str | None:
    both_dated = bool(_born(one) and _born(other))
    if both_dated and _born(one) != _born(other):
        return "PatientBirthDate"
    name, other_name = _words(one.name), _words(other.name)
    if not (name <= other_name or other_name <= name):
        # Marriage or a slip changes part of a name, but numbered pseudonyms differ in nothing else.
        numbered = any(word.isdigit() for word in name ^ other_name)
        if numbered or not (both_dated and name & other_name):
            return "PatientName"
    issuers = {one.issuer.casefold(), other.issuer.casefold()} - {""}
    return "IssuerOfPatientID" if len(issuers) > 1 and not (both_dated and name and other_name) else None


def _born(person: Person) -> str:
    return re.sub(r"\D", "", person.birth_date).lstrip("0")


@lru_cache(maxsize=1024)
def _words(name: str) -> frozenset[str]:
    """A name without its order, case, accents and initials. A placeholder has no words."""
    if PLACEHOLDER.fullmatch(name):
        return frozenset()
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    words = re.findall(r"\d+|[^\W\d_]+", letters.casefold())
    return frozenset(word for word in words if not re.fullmatch("[a-z]", word)) or frozenset(words)
