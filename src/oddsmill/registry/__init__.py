"""From hospital exports to labelled records and a practice audit."""
