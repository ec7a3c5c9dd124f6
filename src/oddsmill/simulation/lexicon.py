"""The variables of the synthetic registry. Every share and effect here is invented."""

from oddsmill.cells.levels import NOT_PRESENT
from oddsmill.model.basis import Term
from oddsmill.model.terms import Bands, Factor
from oddsmill.system.classes import dataclass

AGE = Bands(column="age", cuts=(45, 50, 55, 60, 65), effects=(0, 0.15, 0.3, 0.45, 0.6, 0.8))
# What a record shows, and the share of the records of a screening exam that do.
NOTHING, MASS, CALCIFICATIONS, OTHER = range(4)
SHOWN = (0.6, 0.19, 0.15, 0.06)


@dataclass(frozen=True)
class LexiconEntry:
    """Levels in the order of suspicion, each with its share and its effect. The rest is blank."""

    levels: dict[str, tuple[float, float]]
    tie: float = 0.0  # the correlation with a finding's suspicion, or with a woman's youth
    may_be_blank: bool = True

    def term(self, column: str) -> Factor:
        effects = {level: float(effect) for level, (_, effect) in self.levels.items()}
        if not self.may_be_blank:
            return Factor(column=column, levels=effects)
        return Factor(column=column, levels={NOT_PRESENT: 0.0, **effects}, missing=NOT_PRESENT)


def _sign(share: float, effect: float, tie: float = 0.0) -> LexiconEntry:
    return LexiconEntry({"present": (share, effect)}, tie)


OF_WOMEN = {
    "hormone_therapy": LexiconEntry(
        {"less than 5 years": (0.12, 0.05), "5 years or more": (0.1, 0.3)}, -0.3
    ),
    "personal_history": _sign(0.08, 1.0, -0.3),
    "family_history": LexiconEntry({"minor": (0.14, 0.2), "strong": (0.1, 0.6)}),
    "prior_surgery": _sign(0.2, 0.2, -0.2),
    "breast_density": LexiconEntry(
        {
            "fatty": (0.14, 0),
            "scattered": (0.4, 0.2),
            "heterogeneously dense": (0.37, 0.4),
            "extremely dense": (0.09, 0.7),
        },
        0.4,
        may_be_blank=False,
    ),
}
OF_MASSES = {
    "mass_shape": LexiconEntry(
        {
            "oval": (0.42, 0.4),
            "round": (0.27, 0.6),
            "lobular": (0.15, 1.0),
            "irregular": (0.07, 2.2),
        },
        0.7,
    ),
    "mass_margins": LexiconEntry(
        {
            "circumscribed": (0.58, -0.2),
            "obscured": (0.26, 1.0),
            "microlobulated": (0.04, 1.7),
            "indistinct": (0.085, 2.3),
            "spiculated": (0.035, 3.5),
        },
        0.8,
    ),
    "mass_density": LexiconEntry(
        {
            "fat-containing": (0.03, -0.6),
            "low": (0.08, 0),
            "equal": (0.45, 0.2),
            "high": (0.08, 1.1),
        },
        0.5,
    ),
    "mass_size": LexiconEntry({"small": (0.6, 0.2), "large": (0.06, 0.7)}, 0.3),
    "mass_stability": LexiconEntry(
        {"decreasing": (0.05, -0.6), "stable": (0.4, -0.7), "increasing": (0.12, 1.3)}, 0.5
    ),
}
DISTRIBUTION = "calcification_distribution"
OF_CALCIFICATIONS = {
    DISTRIBUTION: LexiconEntry(
        {
            "diffuse": (0.3, -0.2),
            "regional": (0.1, 0.6),
            "grouped": (0.28, 1.5),
            "linear": (0.025, 2.3),
            "segmental": (0.025, 2.7),
        },
        0.7,
    )
}
# Calcifications have one of these forms, and each form is a column.
MORPHOLOGY = LexiconEntry(
    {
        "calcifications_skin": (0.04, 0),
        "calcifications_vascular": (0.15, 0),
        "calcifications_popcorn": (0.05, 0),
        "calcifications_rod_like": (0.04, 0),
        "calcifications_rim": (0.06, 0),
        "calcifications_suture": (0.02, 0),
        "calcifications_milk_of_calcium": (0.04, 0),
        "calcifications_dystrophic": (0.1, 0.2),
        "calcifications_round": (0.17, 0.4),
        "calcifications_punctate": (0.17, 0.9),
        "calcifications_coarse_heterogeneous": (0.04, 1.9),
        "calcifications_amorphous": (0.06, 2.4),
        "calcifications_fine_pleomorphic": (0.045, 3.6),
        "calcifications_fine_linear": (0.015, 4.5),
    },
    0.8,
)
# So does a finding that is neither a mass nor calcifications.
OTHER_FINDINGS = LexiconEntry(
    {
        "skin_lesion": (0.08, 0),
        "intramammary_lymph_node": (0.3, 0),
        "dilated_duct": (0.04, 0.9),
        "asymmetry": (0.48, 2.3),
        "architectural_distortion": (0.1, 4.3),
    },
    0.8,
)
OF_FINDINGS = {
    "skin_retraction": _sign(0.004, 1.0, 0.5),
    "nipple_retraction": _sign(0.004, 1.2, 0.5),
    "skin_thickening": _sign(0.008, 0.6, 0.4),
    "trabecular_thickening": _sign(0.004, 0.5, 0.4),
    "axillary_adenopathy": _sign(0.006, 1.3, 0.5),
}


def true_terms() -> list[Term]:
    variables = OF_WOMEN | OF_MASSES | OF_CALCIFICATIONS | OF_FINDINGS
    for forms in (MORPHOLOGY, OTHER_FINDINGS):
        variables |= {column: _sign(*facts) for column, facts in forms.levels.items()}
    return [AGE, *(variable.term(column) for column, variable in variables.items())]
