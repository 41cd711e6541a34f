"""A run of real processes under faults.

`lake` changes files and keeps the model, `courier` mishandles their events, `storage` and `network` stand between the
agent and its servers, `disks` holds a local lake, `targets` watches the tables, `rig` joins them, and `kinds` has
the faults.
"""
