"""Every rule, in the order in which a request is put to them."""

from served.alarms.rules import any_request, condition, first_request, jump

RULES = (*jump.RULES, *condition.RULES, *first_request.RULES, *any_request.RULES)
