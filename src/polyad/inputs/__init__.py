"""The only place that validates, converts and places what users pass. All behind it trusts it."""
