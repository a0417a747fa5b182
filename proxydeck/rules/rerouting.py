from proxydeck.rules.rule_checks import *  # noqa: F403 MOVED
