"""A commented threat file for a user's own features."""

import tomli_w

from stockade.detector.detector import Detector

_INTRODUCTION = """\
# What an attacker may do to each column. Edit this file, then pass it with --threat.
#
#   range = [0, 10]      the values that an edit can reach, in your own units
#   direction = "add"    "add": values only rise; "remove": only fall; "both"
#   integer = true       whole numbers only
#   cost = 2             what one edit counts for; 0 for a column that changes for free
#   fixed = true         out of the attacker's reach
#   blank = true         a cell may be blanked, and a blank filled; by default, where a column has blanks
#   max_change = 5       how far one edit moves a value; or a share of the value, such as "20%"
#   group = "url"        one edit moves all the columns of a group; a column may be in several: ["url", "host"]
#
# An entry may be a pattern, such as [features."count_*"]. A column's own entry beats a pattern,
# and a pattern beats [default]. The commented lines show what the training rows imply.
"""


def starter_threat(detector: Detector) -> str:
    """The text of the file. As written it states the detector's own threat model, and so changes nothing."""
    threat = detector.threat
    parts = [_INTRODUCTION, tomli_w.dumps({"default": {"direction": "both", "cost": 1} | threat.default})]
    if threat.features:
        parts.append(tomli_w.dumps({"features": threat.features}))
    parts.append(detector.recipe.threat_hints(threat))
    return "\n".join(parts)
