"""Finds the column of a log that holds each field."""

import re
from collections.abc import Collection, Mapping

from stream_bandit.errors import InvalidInput

CONTEXT = "context."
ELIGIBLE = "eligible_arms"
# The names under which a field is found when no flag gives its column. Those with `_label_` are Vowpal Wabbit's.
_USUAL_NAMES = {
    "arm": (
        *("arm", "item_id", "ad_id", "ad", "creative", "creative_id", "variant", "action"),
        *("ad_name", "_label_action"),
    ),
    "click": ("click", "clicked", "is_click", "clicks", "reward", "link_clicks", "_label_cost"),
    "time": ("timestamp", "time", "datetime", "date", "event_time", "ts"),
    "propensity": ("propensity", "propensity_score", "pscore", "_label_probability"),
    "id": ("impression_id",),
    "experiment": ("experiment",),
    "impressions": ("impressions", "impr.", "impr", "imps"),
    "position": (),
    "click_time": (),
    "eligible": (ELIGIBLE,),
    "unit": (),
}
# In a log of single impressions these are more often features, such as the day of the week.
_PERIOD_NAMES = ("day", "date_start", "reporting_starts", "week", "month", "hour")

# By field, the user's column: None looks for a usual name, and "" uses none.
Given = Mapping[str, str | None]


def find(field: str, given: Given, names: list[str], periods: bool = False) -> str | None:
    """With `periods`, a column such as `day` may be the time too."""
    if (wanted := given.get(field)) is not None:
        return match(wanted, names) if wanted else None
    taken = {match(other, names) for other in given.values() if other}
    taken |= {name for name in names if name.startswith(CONTEXT)}
    usual = (*_USUAL_NAMES[field], *(_PERIOD_NAMES if periods and field == "time" else ()))
    return next((found for each in usual if (found := match(each, names)) and found not in taken), None)


def resolve(
    given: Given, context: Collection[str], names: list[str], required: Collection[str], periods: bool
) -> dict[str, str]:
    """Each field that the log has, with its column."""
    listing = f"The columns are {', '.join(repr(name[:40]) for name in names[:20])}"
    found = {}
    for field in _USUAL_NAMES:
        flag = f"--{field.replace('_', '-')}-column"
        if (column := find(field, given, names, periods)) is not None:
            found[field] = column
        elif given.get(field):
            raise InvalidInput(f"{flag}: there is no column {given[field]!r}. {listing}")
        elif field in required:
            other_way = ", or if arms were drawn at random with fixed chances, give --propensity even"
            raise InvalidInput(
                f"found no {field} column; name it with {flag}{other_way * (field == 'propensity')}. {listing}"
            )
    for name in context:
        if (column := match(name, names)) is None:
            raise InvalidInput(f"--context-columns: there is no column {name!r}. {listing}")
        found[CONTEXT + name.removeprefix(CONTEXT)] = column
    for column in found.values():
        if names.count(column) > 1:
            raise InvalidInput(f"the header has {column!r} twice")
    return found


def match(wanted: str, names: list[str]) -> str | None:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).casefold().removeprefix(CONTEXT)

    return wanted if wanted in names else next((name for name in names if plain(name) == plain(wanted)), None)
