"""Plugs and unplugs ports with os-vif, as nova-compute does for Neutron's vif_type "ovs".

Each line of input is a request in JSON, and is answered by the line "done". All of os-vif's options keep their defaults.
"""
import json
import sys

import os_vif
from os_vif import objects
from vif_plug_ovs import privsep

# This runs as root, and so needs no privileged helper.
privsep.vif_plug.set_client_mode(False)
os_vif.initialize()

for line in sys.stdin:
    request = json.loads(line)
    hybrid = request["linux_bridge"] != ""
    vif = (objects.vif.VIFBridge if hybrid else objects.vif.VIFOpenVSwitch)(
        id=request["port"],
        address=request["mac"],
        vif_name=request["tap"],
        plugin="ovs",
        bridge_name=request["linux_bridge"] or "br-int",
        network=objects.network.Network(id=request["network"], bridge="br-int", mtu=request["mtu"]),
        port_profile=objects.vif.VIFPortProfileOpenVSwitch(
            interface_id=request["port"], datapath_type=request["datapath"], create_port=not hybrid),
    )
    instance = objects.instance_info.InstanceInfo(uuid=request["instance"], name="instance")
    {"plug": os_vif.plug, "unplug": os_vif.unplug}[request["verb"]](vif, instance)
    print("done", flush=True)
