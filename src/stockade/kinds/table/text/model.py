"""Moved to `models.text.model`."""

from stockade.models.text.model import TextFeature as TextFeature
from stockade.models.text.model import TextModel as TextModel
