"""Holds the monitor's tables in Python's OVSDB library, until it is killed."""
import sys

from ovs import poller
from ovs.db import idl

TABLES = [
    {"NB_Global": ["nb_cfg"],
     "Logical_Switch_Port": ["name", "type", "up", "enabled", "external_ids"]},
    {"SB_Global": ["external_ids"],
     "Chassis": ["name", "hostname", "other_config", "external_ids"],
     "Chassis_Private": ["name", "chassis", "nb_cfg", "nb_cfg_timestamp", "external_ids"],
     "Port_Binding": ["logical_port", "chassis", "additional_chassis", "up"]},
]


def connect(schema, remote, tables):
    helper = idl.SchemaHelper(schema)
    for table, columns in tables.items():
        if sys.argv[1] == "all":
            helper.register_table(table)
        else:
            helper.register_columns(table, columns)
    return idl.Idl(remote, helper, probe_interval=0)


nb, sb = connect(*sys.argv[2:4], TABLES[0]), connect(*sys.argv[4:6], TABLES[1])
told = False
while True:
    waiting = poller.Poller()
    for db in nb, sb:
        db.run()
        db.wait(waiting)
    if not told and nb.has_ever_connected() and sb.has_ever_connected():
        told = True
        print("loaded", len(nb.tables["Logical_Switch_Port"].rows), len(sb.tables["Port_Binding"].rows),
              len(sb.tables["Chassis"].rows), flush=True)
    waiting.block()
