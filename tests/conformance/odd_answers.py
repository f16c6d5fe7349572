"""Where opweave's answer to an odd feed is not its runtime's, and why."""

EXPLAINED = []
