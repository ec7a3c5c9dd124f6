"""Notice a site that usually sends records, and has sent none."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import field

from oddsmill.scoring.alerts import Alert, some_of
from oddsmill.scoring.drift import FALSE_ALARMS
from oddsmill.scoring.profile import Profile
from oddsmill.system.classes import dataclass

CAME, MISSED, EXCUSED = "+", "-", "="
# A site is reported for so many nights in a row. One that has stayed away on so many separate
# occasions, within the nights that are remembered, sends only now and then.
MOST_NIGHTS, MOST_LAPSES, REMEMBERED = 3, 2, 28
WEEK = 7  # Nor is a site missed that was away a week ago as well.
# Volumes vary more than chance would have them, so a site is expected to send only this much of
# its lowest recent share.
SLACK = 0.5


@dataclass
class Attendance:
    """For each site's key: its name, a mark for each recent night, and its share of the records."""

    sites: dict[str, tuple[str, str, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, profile: Profile) -> "Attendance":
        """Start from the sites of some earlier records."""
        total, vectors = profile.records(), profile.vectors
        return cls({k: (profile.names[k], 2 * CAME, vectors[k][0] / total) for k in vectors if k})

    def excuse(self) -> None:
        for key, (name, marks, share) in self.sites.items():
            if marks.endswith(MISSED):
                self.sites[key] = name, marks[:-1] + EXCUSED, share

    def take(
        self, names: Mapping[str, str], came: Mapping[str, float], chances: Mapping[str, float]
    ) -> Iterator[Alert]:
        """`chances` has the number of tonight's records that could have been each site's."""
        bar, missing = math.log(10 * max(len(self.sites), 1) / FALSE_ALARMS), []
        for key, (name, marks, share) in list(self.sites.items()):
            if key not in came and SLACK * share * chances.get(key, 0) > bar:
                *lapses, away = marks.split(CAME)
                is_regular = sum(map(bool, lapses)) < MOST_LAPSES and EXCUSED not in away
                is_regular = is_regular and marks.count(CAME) > 1
                is_regular &= marks[-WEEK:][:1] == CAME or len(marks) < WEEK
                missing += [(share, name)] * (is_regular and len(away) < MOST_NIGHTS)
                self.sites[key] = name, (marks + MISSED)[-REMEMBERED:], share
                if CAME not in self.sites[key][1]:
                    del self.sites[key]
        # The first records are a store's history, and so count as more than one night.
        total, first = sum(came.values()), "" if self.sites else CAME
        for key in filter(None, came):
            _, marks, usual = self.sites.get(key, ("", first, 1))
            share = came[key] / total
            self.sites[key] = (
                names[key],
                (marks + CAME)[-REMEMBERED:],
                min(share, (share + usual) / 2),
            )
        if missing:
            named = some_of([repr(name) for _, name in sorted(missing, reverse=True)])
            yield Alert(
                "missing",
                f"Nothing has come from {'sites' if missing[1:] else 'site'} {named}, which "
                f"usually {'send' if missing[1:] else 'sends'} "
                f"{min(sum(share for share, _ in missing), 1):.1%} of the records.",
                None if missing[1:] else missing[0][1],
            )
