"""Puts instances in Nova's database, and then prints each event that nova-api casts to their host, hv1.

usage: compute.py NOVA_CONF NAME,UUID,PROJECT,HOST...
"""
import nova.monkey_patch  # noqa: F401

import base64
import sys

import oslo_messaging

from nova import config, context, objects, rpc
from nova.compute import manager
from nova.network import model
from nova.objects import base

objects.register_all()
config.parse_args(["compute"], default_config_files=[sys.argv[1]])
admin = context.get_admin_context()
cell, = (c for c in objects.CellMappingList.get_all(admin) if not c.is_cell0())
flavor = objects.Flavor(admin, name="tiny", flavorid="1", memory_mb=64, vcpus=1, root_gb=1)
flavor.create()

for argument in sys.argv[2:]:
    name, uuid, project, host = argument.split(",")
    with context.target_cell(admin, cell) as in_cell:
        objects.Instance(
            in_cell, uuid=uuid, project_id=project, user_id="user", host=host or None, flavor=flavor, vm_state="active",
            display_name=name, hostname=name, launch_index=0, image_ref="", metadata={}, system_metadata={},
            user_data=base64.b64encode(f"#cloud-config of {name}\n".encode() * 2000).decode(), keypairs=objects.KeyPairList(objects=[]),
            info_cache=objects.InstanceInfoCache(network_info=model.NetworkInfo()),
        ).create()
    objects.InstanceMapping(admin, instance_uuid=uuid, project_id=project, user_id="user", cell_mapping=cell).create()


class Compute:
    target = manager.ComputeManager.target

    def external_instance_event(self, ctxt, instances, events):
        for event in events:
            print("event", event.instance_uuid, event.name, event.tag, event.status, flush=True)


server = rpc.get_server(oslo_messaging.Target(topic="compute", server="hv1"), [Compute()], base.NovaObjectSerializer())
server.start()
print("listening", flush=True)
server.wait()
