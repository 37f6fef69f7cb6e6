"""The version that a transaction writes or reads.

Its id is left in a setting, since the statements that need it are sent before it is known.
"""

CHOSEN = "joinfit.chosen_version"
VERSION_ID = f"(SELECT current_setting('{CHOSEN}')::bigint)"
