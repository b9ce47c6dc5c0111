"""Mail as the phishing features of the instance-selection paper."""

from stockade.core.ranking import most_informative
from stockade.formats.mail.phishing import PHISHING_COLUMNS, phishing_row
from stockade.kinds.mail.features.recipe import read_message
from stockade.kinds.mail.fingerprints import date_of, fingerprint_of
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.extracted import ExtractedKind, Row
from stockade.kinds.table.fitting import fit_recipe
from stockade.kinds.table.recipe import TableRecipe

N_KEPT = 9  # as in the paper


class PhishingKind(ExtractedKind):
    """A message is a row of 16 features, of which a model keeps the most informative."""

    name = "phishing"
    unit = "message"
    columns = PHISHING_COLUMNS

    def rows_in(self, content: bytes) -> list[Row]:
        return [_row(content, training=False)]

    def training_rows_in(self, content: bytes) -> list[Row]:
        return [_row(content, training=True)]

    def fit_recipe(self, examples: TableExamples) -> TableRecipe:
        recipe = super().fit_recipe(examples)
        if not examples.from_documents:
            return recipe
        ranked = most_informative(recipe.values(examples.table), examples.malicious, len(recipe.fill))
        dropped = recipe.positions[ranked[N_KEPT:]].tolist()
        return fit_recipe(examples.table, examples.malicious, [*examples.unused, *dropped])


def _row(message: bytes, training: bool) -> Row:
    content = read_message(message, training=training)
    return Row(phishing_row(content), date_of(content), fingerprint_of(content))


PHISHING = PhishingKind()
