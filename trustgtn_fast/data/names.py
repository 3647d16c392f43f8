"""What the name of a column says about its role."""

import re
from collections.abc import Iterable

_USUAL_NAMES = {
    "source": "source src from truster trustor rater reviewer voter sender giver buyer certifier "
    "signer user1 usera node1",
    "target": "target tgt dst dest destination to trustee ratee rated reviewee recipient receiver "
    "seller user2 userb node2",
    "level": "level rating trust score sign weight label stars value grade vote trustlevel "
    "trustscore trustvalue trustrating edgetype edgeweight edgelabel edgeattr",
    "time": "time timestamp date datetime ts when created createdat ratedat unixtime epoch "
    "ratingdate ratingtime edgetime",
}
_ROLE_OF = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
_HINTS = {
    "person": r"(user|customer|client|member|guest|author|reader|head|subject)(id|name)?",
    "thing": r"(item|product|movie|film|book|song|app|asin|isbn|business|shop|store|vendor|"
    r"merchant|restaurant|hotel|listing|tail|object)(id|name)?",
}
# These are matched word by word, so that `lifetime` and `ruby` hint at nothing.
_AGENT = r"(.* )?by( user)?( id| name)?"
_TIME = (
    r"(.* )?(date|time|datetime|timestamp|stamp|ts|year|utc)( ms| s| sec| utc| unix)?|.* (at|on)|"
    r"(date|timestamp|created|updated|modified|posted)( .*)?|day|week|month"
)


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def role_of(name: str) -> str | None:
    """The role that a column of this name usually has: `FromNodeId` is a source."""
    name = plain(_without_remarks(name))
    core = re.sub(r"^(user|node|id)|(user|node)?(id|name)?$", "", name)
    return _ROLE_OF.get(name) or _ROLE_OF.get(core)


def hint_of(name: str) -> str | None:
    """What a less usual name suggests: an "agent" (`rated_by`), a "time", "person" or "thing"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", _without_remarks(name))
    words = " ".join(spaced.casefold().split())
    if name.startswith("p_"):  # a prediction's column for a level, such as `p_on time`
        return None
    if re.fullmatch(_AGENT, words) or plain(name) in ("ratedby", "reviewedby", "trustedby"):
        return "agent"
    if re.fullmatch(_TIME, words):
        return "time"
    return next((hint for hint, names in _HINTS.items() if re.fullmatch(names, plain(name))), None)


def given_names(names: Iterable[object]) -> list[str] | None:
    """The columns' names, unless they are only the numbers 0, 1, 2 that pandas falls back on."""
    text = [str(name) for name in names]
    return None if text == [str(i) for i in range(len(text))] else text


def is_row_label(name: str) -> bool:
    return re.fullmatch(r"|id|no|row|index|unnamed0|indexlevel0", plain(name)) is not None


def _without_remarks(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]", "", name)
