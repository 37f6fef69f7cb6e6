"""Name the model version that a transaction is writing or reading.

The statements that need the version's id are sent in the same round trip as the one that finds it.
So that one leaves the id in a setting, from which the others read it.
"""

CHOSEN = "joinfit.chosen_version"
VERSION_ID = f"(SELECT current_setting('{CHOSEN}')::bigint)"
