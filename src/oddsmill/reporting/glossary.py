"""The words that a clinician may not know, or may know in another sense."""

import re

from oddsmill.reporting.content import Section

# How each word is found on a page, the word, and the rest of its sentence.
WORDS = (
    (
        "record",
        "A record",
        "is one row of the data, such as one finding at one exam. A patient may have several.",
    ),
    (
        "flag|threshold",
        "To flag",
        "a record is to mark it for recall, because its risk is at or above the threshold.",
    ),
    ("prevalence", "The prevalence", "is the share of the records that are cancers."),
    (
        "scaled",
        "A scaled risk",
        "is adjusted for a clinic where cancer is more or less common than in the records that "
        "the model learned from. Scaling does not change which records rank highest.",
    ),
)


def glossary(headlines: list[str], sections: list[Section], unit: str) -> dict[str, str]:
    """Explain the words that the page uses."""
    texts = list(headlines)
    for section in sections:
        headings = (heading for table in section.tables for heading in table.columns)
        texts += [section.title, *section.paragraphs, *section.notes, *headings]
        texts += [chart.caption for chart in section.charts]
    text = " ".join(texts).lower()
    found = {word: meaning for pattern, word, meaning in WORDS if re.search(pattern, text)}
    if unit != "records" and "A record" in found:
        found["A record"] += f" Where this page counts {unit}, it counts records."
    return found
