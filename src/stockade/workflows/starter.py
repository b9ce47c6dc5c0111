"""A commented threat file for a user's own columns."""

from typing import Any

import tomli_w

_INTRODUCTION = """\
# What an attacker may do to each column. Edit this file, then pass it with --threat.
#
#   range = [0, 10]      the values that an edit can reach, in your own units
#   direction = "add"    "add": values only rise; "remove": only fall; "both"
#   integer = true       whole numbers only
#   cost = 2             what one edit counts for
#   fixed = true         out of the attacker's reach
#
# An entry may be a pattern, such as [features."count_*"]. A column's own entry beats a pattern,
# and a pattern beats [default]. The commented lines show what the training rows imply.

[default]
direction = "{direction}"
cost = 1
"""
_MAIL_HINT = """
# In mail the features are tokens. "add" is padding, and "both" allows rewording too.
# [features."subject:*"]
# cost = 3
"""


def starter_threat(detector: Any) -> str:
    """As written, the file states the default threat model."""
    entries = [_INTRODUCTION.format(direction=detector.threat.default.get("direction", "both"))]
    if detector.extractor == "mail":
        return entries[0] + _MAIL_HINT
    columns = detector.recipe.columns
    for feature, name in enumerate(columns.names):
        heading = tomli_w.dumps({"features": {name: {}}})
        if levels := columns.levels[feature]:
            entries.append(f"{heading}# One of {len(levels)} categories; takes only cost and fixed.\n# fixed = false\n")
        else:
            low, high = (columns.value(feature, ends[feature]) for ends in (columns.lower, columns.upper))
            entries.append(f"{heading}# range = [{low}, {high}]\n# integer = {str(columns.integer[feature]).lower()}\n")
    return "\n".join(entries)
