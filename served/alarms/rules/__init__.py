"""Every rule, in the order in which a request is put to them."""

from served.alarms.rules import any_request, changes, first_request, jump, later_requests, scaffold

RULES = (*jump.RULES, *scaffold.RULES, *changes.RULES, *first_request.RULES, *later_requests.RULES, *any_request.RULES)
