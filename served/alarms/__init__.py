"""Findings grouped into alarms, their lifecycle, and the decisions about them."""
