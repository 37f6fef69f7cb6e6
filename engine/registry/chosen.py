"""Name the model version that a transaction is writing or reading.

The statements that need the version's id are sent in the same round trip as the one that finds it.
So the statement that finds the id leaves it in the setting CHOSEN, from which the others read it
with the SQL in VERSION_ID. The version is then called the *chosen version*.
"""

CHOSEN = "joinfit.chosen_version"
VERSION_ID = f"(SELECT current_setting('{CHOSEN}')::bigint)"
