"""Update rules: from a mode's normal equations to its next factor, under its constraints."""
